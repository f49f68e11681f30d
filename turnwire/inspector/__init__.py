"""The stream debugger.

files, archives, stored     what people have, as captures: a body and where it lay
  trace                     the real parser, fed a frame at a time
    outline, findings       messages and blocks with their places; what is wrong with them
      report                all that is known of one stream
        terminal, page, compare
"""
