"""The contract that every transport keeps."""

import hashlib
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psutil
import pytest

from condorctl_core.errors import ChannelRefusedError, LinkError, RemoteError
from condorctl_core.remote.access_point import AccessPoint
from condorctl_core.remote.ssh.session import Payload
from condorctl_core.remote.ssh.transport import Transport
from support.pool import wait_for
from support.proxy import Proxy
from support.sshd import Sshd

REMOTE = ["paramiko", "openssh"]
over_ssh = pytest.mark.parametrize("transport", REMOTE)


@pytest.fixture(params=[*REMOTE, "local"])
def transport(request):
    return request.param


@pytest.fixture
def pool(running_pool):
    """Nothing here queues a job."""
    return running_pool


@pytest.fixture(scope="module")
def sshd(running_pool):
    with Sshd(running_pool) as sshd:
        yield sshd


@pytest.fixture
def config(sshd, transport):
    return sshd.config(transport=transport)


@pytest.fixture
def access_point(config):
    with AccessPoint(config) as access_point:
        yield access_point


@pytest.fixture
def link(config):
    with closing(Transport(config)) as link:
        yield link


@pytest.fixture
def threads():
    executor = ThreadPoolExecutor(8)
    yield executor
    executor.shutdown(wait=False)


@pytest.fixture(scope="module")
def one_session(running_pool):
    with Sshd(running_pool, "MaxSessions 1") as sshd:
        yield sshd


def read_all(channel):
    return b"".join(iter(lambda: channel.read(1 << 20), b""))


def echoing(link):
    channel = link.open("cat")
    channel.write(b"x")
    assert channel.read(1) == b"x"
    return channel


def test_bytes_arrive_unchanged_both_ways(access_point):
    awkward = bytes(range(256)) + b"\n~.\r\n~C\x03\x04"
    assert access_point.call("cat", Payload.of(awkward)) == awkward

    large = random.Random(1).randbytes(24 << 20)
    digest = access_point.call('tee "$HOME/large" | sha256sum', Payload.of(large))
    assert digest.split()[0].decode() == hashlib.sha256(large).hexdigest()
    assert access_point.call('cat "$HOME/large"; rm "$HOME/large"') == large


def test_status_and_stderr_come_back_and_the_session_goes_on(access_point):
    with pytest.raises(RemoteError, match="status 7: boom"):
        access_point.call("echo out; echo boom >&2; exit 7")
    assert access_point.call("echo noise >&2; echo next") == b"next\n"


def test_a_channel_starts_at_home_merges_stderr_and_ends(link):
    channel = link.open('test . -ef "$HOME" && echo out; echo err >&2')
    assert sorted(read_all(channel).split()) == [b"err", b"out"]
    with pytest.raises(LinkError):
        channel.write(bytes(8 << 20))


def test_requests_run_side_by_side_on_one_login(sshd, access_point, transport, threads):
    logins = sshd.logins()
    folder = access_point.call('mktemp -d "$HOME/meet.XXXXXX"').decode().strip()
    meet = 'cd {0}; touch {1}; until [ "$(ls | wc -l)" -ge 4 ]; do sleep 0.05; done; echo {1}'
    replies = threads.map(lambda n: access_point.call(meet.format(folder, n)), range(8), timeout=60)
    assert list(map(int, replies)) == list(range(8))
    assert sshd.logins() - logins == (transport != "local")


@pytest.mark.parametrize("closed", ["channel", "transport"])
def test_closing_wakes_a_blocked_reader_and_writer(link, threads, closed):
    silent, deaf = echoing(link), link.open("echo up; sleep 5")
    assert deaf.read(3) == b"up\n"
    reading, writing = threads.submit(silent.read, 1), threads.submit(deaf.write, bytes(32 << 20))
    wait_for(lambda: reading.running() and writing.running())
    for each in [silent, deaf] if closed == "channel" else [link]:
        each.close()
    assert reading.result(30) == b""
    assert isinstance(writing.exception(30), LinkError)


def test_setup_command_applies_to_requests(pool, transport):
    config = pool.config(transport=transport, setup_command="echo loading; export SITE='a b'")
    with AccessPoint(config) as access_point:
        assert access_point.call('echo "$SITE"') == b"a b\n"


def test_a_failing_setup_command_always_shows_the_shells_error(pool, transport):
    config = pool.config(transport=transport, setup_command="source missing.sh")
    with AccessPoint(config) as access_point:
        for _ in range(8):
            with pytest.raises(RemoteError, match=r"It printed:\n.*missing.sh: No such file"):
                access_point.call("true")


def test_it_logs_in_again_after_close_and_leaves_nothing_behind(sshd, access_point, transport):
    this = psutil.Process()
    logins, descriptors, children = sshd.logins(), this.num_fds(), set(this.children())
    for _ in range(3):
        assert access_point.call("echo hello") == b"hello\n"
        access_point.close()
    assert sshd.logins() - logins == (0 if transport == "local" else 3)
    wait_for(lambda: set(this.children()) <= children, "children to be reaped", 20)
    wait_for(lambda: this.num_fds() <= descriptors, "descriptors to be closed", 20)


@over_ssh
def test_a_tcsh_greeting_stays_out_of_replies(pool, transport):
    with AccessPoint(pool.config(transport=transport, username="bob")) as access_point:
        assert access_point.call("echo 'a!b'; id -un") == b"a!b\nbob\n"


@over_ssh
def test_an_extra_session_is_refused_without_a_new_login(one_session, transport, monkeypatch):
    monkeypatch.setattr("condorctl_core.remote.ssh.transport._SECONDS_TO_FREE_A_SESSION", 60)
    logins = one_session.logins()
    with closing(Transport(one_session.config(transport=transport))) as link:
        channel = echoing(link)
        with pytest.raises(ChannelRefusedError, match="MaxSessions"):
            link.open("true")
        for _ in range(5):
            channel.close()
            channel = echoing(link)
    assert one_session.logins() - logins == 1


@over_ssh
def test_one_session_serves_many_threads(one_session, transport, threads):
    with AccessPoint(one_session.config(transport=transport)) as access_point:
        replies = threads.map(lambda n: access_point.call(f"sleep 0.05; echo {n}"), range(8))
        assert list(map(int, replies)) == list(range(8))
        assert access_point.session_limit == 1


@over_ssh
def test_an_abandoned_command_does_not_hold_the_only_session_for_ever(one_session, transport):
    with closing(Transport(one_session.config(transport=transport))) as link:
        link.open("sleep 600").close()
        assert read_all(link.open("echo free")) == b"free\n"


@over_ssh
def test_transfers_survive_rekeying(pool, transport):
    data = bytes(16 << 20)
    with (
        Sshd(pool, "RekeyLimit 2M") as sshd,
        AccessPoint(sshd.config(transport=transport)) as access_point,
    ):
        assert int(access_point.call("wc -c", Payload.of(data))) == len(data)
        assert access_point.call(f"head -c {len(data)} /dev/zero") == data


@over_ssh
def test_a_cut_link_fails_the_request_and_the_next_one_works(pool, transport, tmp_path, capfd):
    with Proxy(pool.port) as proxy:
        config = pool.config(transport=transport, **proxy.overrides(pool, tmp_path))
        with AccessPoint(config) as access_point:
            proxy.cut_after(up=1 << 20)
            with pytest.raises(LinkError):
                access_point.call("wc -c", Payload.of(bytes(8 << 20)))
            access_point.be_patient()
            proxy.cut_after(down=1 << 20)
            assert access_point.call("head -c 4000000 /dev/zero") == bytes(4_000_000)
    assert proxy.cuts == 3
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.slow
def test_a_dead_link_ends_its_channels_but_a_slow_or_idle_one_does_not(pool, tmp_path, threads):
    """One test for both back ends, since each case has to outlast the limit on silence."""
    size = 1_280_000
    with ExitStack() as stack:

        def links_through(proxy):
            overrides = stack.enter_context(proxy).overrides(pool, tmp_path)
            configs = [pool.config(transport=name, **overrides) for name in REMOTE]
            return [stack.enter_context(closing(Transport(config))) for config in configs]

        def upload(link):
            channel = link.open(f"head -c {size} | wc -c")
            channel.write(bytes(size))
            return int(read_all(channel))

        slow = links_through(Proxy(pool.port, rate=size // 30))
        uploads = [threads.submit(upload, link) for link in slow]
        idle = [echoing(link) for link in links_through(Proxy(pool.port))]
        dead = links_through(proxy := Proxy(pool.port))
        readers, writers = ([echoing(link) for link in dead] for _ in range(2))
        proxy.black_hole()
        deadline = time.monotonic() + 60
        reads = [threads.submit(channel.read, 1) for channel in readers]
        writes = [threads.submit(channel.write, bytes(16 << 20)) for channel in writers]

        assert [read.result(deadline - time.monotonic()) for read in reads] == [b"", b""]
        assert all(isinstance(write.exception(10), LinkError) for write in writes)
        assert [each.result(60) for each in uploads] == [size, size]
        for channel in idle:
            channel.write(b"y")
            assert channel.read(1) == b"y"
