"""`turnwire check`: how a live server departs from its dialect.

probes       what is asked, and what each reply has to show
server       sends a probe, and records the reply
departures   what is wrong with a reply, given what was asked
clients      which clients each departure breaks, as measured
checkup      runs the probes in order, and sums them up
lines        the terminal's view of that
"""
