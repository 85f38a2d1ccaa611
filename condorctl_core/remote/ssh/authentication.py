"""Proves who the user is to one server: keys first, then whatever it asks for."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

import paramiko

from condorctl_core.errors import LoginError
from condorctl_core.remote.ssh import prompts
from condorctl_core.remote.ssh.identities import Identities
from condorctl_core.remote.ssh.login_stages import TYPING_TRIES, Stage
from condorctl_core.remote.ssh.ssh_config import Destination
from condorctl_core.text import printable, some_of

_OPENSSH_HINT = (
    "If `ssh` itself can log in, for example by Kerberos, a ControlMaster, a certificate or a "
    "hardware key, set `transport: openssh`."
)


class Authentication:
    def __init__(
        self,
        connection: paramiko.Transport,
        destination: Destination,
        identities: Identities,
        ask: Callable[[str], str],
    ) -> None:
        self._connection = connection
        self._user = destination.user
        self._address = destination.address
        self._identities = identities
        self._ask = ask
        self._methods: list[str] = []
        self._refused: list[str] = []
        self._questions = 0
        self.stage = Stage.CONNECTING

    def run(self, before_waiting: Callable[[], None]) -> None:
        """Raise LoginError on a refusal, and paramiko's own errors if the connection ends."""
        self.stage = Stage.KEYS
        before_waiting()
        self._try(partial(self._connection.auth_none, self._user))
        wrong_answers, silent = 0, set[str]()
        with closing(self._identities.keys()) as keys:
            while not self._connection.is_authenticated():
                if "publickey" in self._methods and (named := next(keys, None)):
                    if not self._try(
                        partial(self._connection.auth_publickey, self._user, named[1])
                    ):
                        self._refused.append(named[0])
                    continue
                typed = {"keyboard-interactive", "password"}.intersection(self._methods) - silent
                if not typed or wrong_answers == TYPING_TRIES:
                    raise self.refusal(f"It accepts {some_of(self._methods)}.")
                if not self._connection.is_active():
                    raise EOFError
                self.stage = Stage.APPROVAL
                before_waiting()
                method, questions = min(typed), self._questions
                if self._try(self._password if method == "password" else self._interactive):
                    continue
                if questions == self._questions:
                    silent.add(method)
                else:
                    wrong_answers += 1
                    self._refused.append("your answer")
                    prompts.tell("That was not accepted.\n")

    def refusal(self, cause: str) -> LoginError:
        refused = list(dict.fromkeys(self._refused))
        parts = [
            f"{self._address} refused the login.",
            cause,
            f"It did not take {some_of(refused)}." if refused else "",
            *self._identities.notes,
            "Check `username`, and set `key_file` to the key that the site has.",
            "If it sent you a push, approve that next time."
            if self.stage is Stage.APPROVAL
            else "",
            "Then run the same command again.",
            _OPENSSH_HINT,
        ]
        return LoginError(printable(" ".join(filter(None, parts))))

    def _try(self, attempt: Callable[[], list[str]]) -> bool:
        """Whether the server took this step. It may want another one."""
        try:
            self._methods = attempt()
        except paramiko.BadAuthenticationType as error:
            self._methods = list(error.allowed_types)
            return False
        except paramiko.AuthenticationException:
            if not self._connection.is_active():
                raise
            return False
        return True

    def _password(self) -> list[str]:
        password = self._answer(f"Password for {self._address}: ")
        return self._connection.auth_password(self._user, password, fallback=False)

    def _interactive(self) -> list[str]:
        def answer_all(title: str, instructions: str, fields: list[tuple[str, bool]]) -> list[str]:
            prompts.tell("".join(f"{text}\n" for text in (title, instructions) if text))
            return [self._answer(f"({self._address}) {question}") for question, _ in fields]

        return self._connection.auth_interactive(self._user, answer_all)

    def _answer(self, question: str) -> str:
        self._questions += 1
        self.stage = Stage.ANSWERED
        return self._ask(question)
