"""Software for Linux nodes, built on the laptop as data: no Linux program ever runs here.

An environment is read from its records. None of its programs is run, apart from a virtual
environment's Python, so a Mac's can be tested on Linux. Logins are added to URLs last (condarc.py),
so that no fingerprint or bundle has one.
"""
