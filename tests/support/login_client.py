"""A program that logs in, for tests that need a terminal, or none, or signals.

Its arguments are a config as JSON and a scenario. It prints an expected error with its class.
"""

import json
import signal
import sys
import threading

from condorctl_core.config_file import make_config
from condorctl_core.errors import CondorctlError
from condorctl_core.remote.access_point import AccessPoint


def once(access_point):
    print("user", access_point.call("id -un").decode().strip(), flush=True)


def twice(access_point):
    once(access_point)
    access_point.close()
    once(access_point)


def twice_and_patient(access_point):
    access_point.be_patient()
    once(access_point)
    access_point.close()
    access_point.be_patient()
    once(access_point)


def patient_in_background(access_point):
    access_point.be_patient()
    thread = threading.Thread(target=once, args=[access_point])
    thread.start()
    thread.join()


def exit_on_signal(access_point):
    """Leave while another thread is at a prompt, without closing anything."""
    signal.signal(signal.SIGUSR1, lambda *_: sys.exit())
    threading.Thread(target=once, args=[access_point], daemon=True).start()
    threading.Event().wait()


def interrupted(access_point):
    """Use the same session before and after Ctrl-C."""
    before = access_point.call("echo $$")
    try:
        print("ready", flush=True)
        threading.Event().wait()
    except KeyboardInterrupt:
        print("same session", access_point.call("sleep 0.2; echo $$") == before, flush=True)


if __name__ == "__main__":
    access_point = AccessPoint(make_config(json.loads(sys.argv[1])))
    try:
        globals()[sys.argv[2]](access_point)
    except CondorctlError as error:
        print(f"{type(error).__name__}: {error}", flush=True)
    access_point.close()
