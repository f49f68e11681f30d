"""Sessions, admission, the event log and recovery.

    Reader, Store, Runtime      the public classes, each adding to the one before
      live/                     what goes on in this process: running turns, delivering hooks, recovering
        sql/                    every decision about a session, written once in portable SQL
          database              what a database provides: locking, the clock, ownership and wake-ups
            sqlite/, postgres/

Nothing that another process would need is kept only in memory.
"""
