"""Every decision about a session, as short transactions that run on any database.

A turn passes through three phases, and each step is one commit:

    admit -> running -> stage -> staged -> settle -> settled

A function here awaits nothing but its transaction, and changes nothing outside it. To raise is to roll back.
"""
