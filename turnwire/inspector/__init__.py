"""The stream debugger.

stored, recording.files     what people have, as captures: a body and where it lay
  trace, blanking           the real parser, fed a frame at a time; no secret from around the stream
    outline                 the turn's state, with the place of each message and block
    content, sdks           what a reply holds beside its blocks, and what would break the official SDKs
    requests, caching       why a request was refused, and where it broke the cached prefix
      report                all that is known of one stream, and what is wrong with it
        inputs              the reports on one file, or its refusal
          terminal, page, compare
        check               the same reports on the replies of a live server
"""
