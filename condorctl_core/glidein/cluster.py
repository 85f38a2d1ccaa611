"""The batch system behind a login; requests.sh is the other side."""

import logging
import os
import re
import time
from collections.abc import Sequence
from importlib import resources

from condorctl_core.condor.schedd import read_defaults
from condorctl_core.errors import RemoteError, SubmitError, UnknownJobError
from condorctl_core.glidein import script
from condorctl_core.glidein.daemons import daemon_config
from condorctl_core.glidein.idtoken import Token
from condorctl_core.glidein.pilots import Pilot, PilotFolder, PilotRecord, parse_survey, pilots_of
from condorctl_core.glidein.specification import Glidein
from condorctl_core.glidein.systems import SYSTEMS, PilotState
from condorctl_core.laptop import tars
from condorctl_core.remote.access_point import AccessPoint, in_workdir, words
from condorctl_core.remote.ssh.session import Payload
from condorctl_core.text import printable

_NO_TOOL = re.compile(r": (command )?not found|failed to run command")

_log = logging.getLogger(__name__)


class Cluster:
    def __init__(self, login: AccessPoint) -> None:
        self._login = login
        self._address = login.config.address

    def submit(self, glidein: Glidein, token: Token) -> str:
        """Give the batch system's id of the job."""
        config, system = self._login.config, glidein.system
        texts = {"job.sh": script.batch_script(glidein), "condor_config": daemon_config(glidein)}
        schedd = ""
        if system.has_schedd:
            texts["job.sub"] = script.submit_file(glidein, config)
            schedd = config.schedd or read_defaults(self._login).schedd
        record = PilotRecord(
            id=glidein.id,
            system=glidein.system_name,
            host=config.host,
            schedd=schedd,
            count=glidein.count,
            collector=glidein.collector,
            submitted=time.time(),
            offer=glidein.offer,
        )
        texts |= {name: _shipped(name) for name in ("launch.sh", "pilot.sh")}
        # The record comes first, so that `clean` finds a token whose upload was cut off.
        files = {"record": record.model_dump_json().encode(), "token": token.secret}
        files |= {name: os.fsencode(text) for name, text in texts.items()}
        if glidein.start_script:
            files[script.START_SCRIPT] = glidein.start_script
        tarball = script.home_path(glidein.condor or "") if glidein.has_tarball else "''"
        if self._request(f"receive_glidein {glidein.id} {tarball}", tars.archive(files)):
            raise SubmitError(
                f"{glidein.condor} is no file on {self._address}. Copy HTCondor's tarball there, "
                "and give --condor its path on that host."
            )
        request = words("submit_glidein", glidein.id, glidein.submission)
        try:
            receipt = self._ask(record, request, is_users=bool(glidein.submit_command))
        except RemoteError as error:
            raise SubmitError(
                f"{error}\nNo pilot was submitted. --dry-run shows the script."
            ) from None
        if glidein.submit_command and not any(p.job or p.message for p in self.pilots([record.id])):
            _log.warning(
                "%s does not list these pilots, so `rm` cannot remove them, and `clean` takes them "
                "for ended. --submit-command must queue its last word here, and keep the headers.",
                system.title,
            )
        job = re.search(system.receipt, receipt, re.MULTILINE)
        return job[1] if job else receipt.strip()

    def pilots(self, ids: Sequence[str] = ()) -> list[Pilot]:
        """All our pilots, or those that `ids` name: glideins (1a2b3c4d) or pilots (1a2b3c4d.2)."""
        wanted = {name.partition(".")[0] for name in ids}
        queues: dict[tuple[str, str], str] = {}
        found: list[Pilot] = []
        # Folders are read before the queue, so a glidein that is submitted in between is not dead.
        for folder in self._folders():
            record = folder.record
            if wanted and record.id not in wanted:
                continue
            source = record.system, record.schedd
            if source not in queues:
                queues[source] = self._ask(record, SYSTEMS[record.system].queue)
            found += pilots_of(folder, queues[source])
        for name in set(ids) - {name for pilot in found for name in (pilot.id, pilot.record.id)}:
            raise UnknownJobError(
                f"There is no pilot {name} on {self._address}. `condorctl-core glidein list` shows "
                "their ids."
            )
        return [pilot for pilot in found if not ids or {pilot.id, pilot.record.id} & set(ids)]

    def remove(self, ids: Sequence[str]) -> list[Pilot]:
        """Give the pilots that were still in the queue. No ids means all."""
        queued = _queued(self.pilots(ids))
        for record in {pilot.record for pilot in queued}:
            matching = [pilot for pilot in queued if pilot.record == record]
            jobs = [word for pilot in matching for word in pilot.job.split()]
            try:
                self._ask(record, f"{SYSTEMS[record.system].remove} {words(*jobs)}")
            except RemoteError:
                # The tools also fail for a job that has just ended by itself.
                if _queued(self.pilots([pilot.id for pilot in matching])):
                    raise
        return queued

    def logs(self, name: str) -> str:
        self.pilots([name])
        glidein_id, _, index = name.partition(".")
        return self._request(words("print_logs", glidein_id, index or "*"))

    def clean(self, dry_run: bool) -> list[str]:
        """Delete what is left of glideins whose pilots have all ended. Gives the folders."""
        pilots = self.pilots()
        alive = {pilot.record.id for pilot in pilots if pilot.state != PilotState.ENDED}
        dead = sorted({pilot.record.id for pilot in pilots} - alive)
        requests = [words("leftovers" if dry_run else "delete_leftovers", name) for name in dead]
        return self._request(" && ".join(requests)).splitlines() if dead else []

    def _folders(self) -> list[PilotFolder]:
        """Two clusters may share a home, and the other's pilots would look dead from here."""
        folders = parse_survey(self._request("survey_glideins"))
        host = self._login.config.host
        for other in {folder.record.host for folder in folders} - {host}:
            login = f"host: {other}" if other else "transport: local"
            _log.warning("Some glideins are left out. They need a config with `%s`.", login)
        return [folder for folder in folders if folder.record.host == host]

    def _ask(self, record: PilotRecord, command: str, is_users: bool = False) -> str:
        """Run a command of the batch system that a glidein went to."""
        title = SYSTEMS[record.system].title
        try:
            return self._request(f"schedd={words(record.schedd)}; {command}")
        except RemoteError as error:
            if is_users:
                raise RemoteError(
                    f"--submit-command failed on {self._address}, where it runs in a new folder: "
                    f"{error.stderr}"
                ) from None
            if _NO_TOOL.search(error.stderr):
                raise RemoteError(
                    f"{title}'s tools are not on the PATH of {self._address}: {error.stderr}\n"
                    "Check --system and --config, or set `setup_command` to the line that loads "
                    "them."
                ) from None
            raise RemoteError(f"{title} on {self._address} answered: {error.stderr}") from None

    def _request(self, command: str, data: bytes | None = None) -> str:
        text = _shipped("requests.sh") + in_workdir(command)
        return printable(self._login.call(text, Payload.of(data) if data else None))


def _queued(pilots: list[Pilot]) -> list[Pilot]:
    return [
        pilot
        for pilot in pilots
        if pilot.job and pilot.state not in (PilotState.ENDED, PilotState.LEAVING)
    ]


def _shipped(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")
