"""Sessions, admission, the event log and recovery.

    Reader, Store, Runtime      the public classes, each adding to the one before
      run, sweeper, hooks       what goes on in this process; a run writes through its journal and committer
        transactions/           every decision about a session, written once in portable SQL
          database              the seam: locking, the clock, ownership and wake-ups
            sqlite/, postgres/

Nothing that another process would need is kept only in memory.
"""
