"""The stream debugger.

stored, recording.files     what people have, as captures: a body and where it lay
  trace, blanking           the real parser, fed a frame at a time; no secret from around the stream
    outline                 the turn's state, with the place of each message and block
      report                all that is known of one stream, and what is wrong with it
        terminal, page, compare
"""
