"""What a site wants to be told of a job's length and GPUs, and how long it lets a job run."""

from condorctl_core.condor import submit_commands
from condorctl_core.condor.classad import literal
from condorctl_core.errors import TaskError
from condorctl_core.model.config import Config, RuntimeAttribute
from condorctl_core.model.task import Request


def gpu_commands(request: Request, config: Config) -> dict[str, str]:
    if not _has_gpus(request):
        return {}
    return submit_commands.user_commands(config.gpu_submit_attributes, {})


def time_commands(request: Request, config: Config) -> dict[str, str]:
    seconds, attribute = request.runtime_seconds, _attribute(request, config)
    if not seconds:
        return {}
    limit = {"allowed_execute_duration": str(seconds)}
    if attribute is None:
        return limit
    if not attribute.classes:
        return limit | {f"+{attribute.name}": str(seconds)}
    classes = sorted(attribute.classes, key=attribute.classes.__getitem__)
    enough = next((name for name in classes if attribute.classes[name] >= seconds), classes[-1])
    return limit | {f"+{attribute.name}": literal(enough)}


def longest_runtime(request: Request, config: Config) -> int | None:
    attribute = _attribute(request, config)
    if attribute is None or not attribute.classes:
        return config.max_runtime
    commands = submit_commands.user_commands(request.attributes, request.submit_commands)
    for name, value in commands.items():
        # A job that names its class itself may know one that the config does not.
        if (
            name.lower() == f"+{attribute.name}".lower()
            and value.strip('"') not in attribute.classes
        ):
            return None
    return max(attribute.classes.values())


def check_runtime(request: Request, config: Config) -> None:
    """The site would stop the job, but only once it has used all that time."""
    seconds, longest = request.runtime_seconds, longest_runtime(request, config)
    if not seconds or not longest or seconds <= longest:
        return
    attribute = _attribute(request, config)
    key = "runtime_attribute" if attribute and attribute.classes else "max_runtime"
    raise TaskError(
        f"The runtime is {seconds / 3600:g} h, and this site stops such a job after "
        f"{longest / 3600:g} h. Ask for less, split the job, or let it save checkpoints "
        f"(`checkpoint_exit_code`). If the site allows you more, set `{key}` in the pool's config."
    )


def _attribute(request: Request, config: Config) -> RuntimeAttribute | None:
    attribute = config.runtime_attribute
    if attribute and attribute.gpu_jobs_only and not _has_gpus(request):
        return None
    return attribute


def _has_gpus(request: Request) -> bool:
    by_hand = submit_commands.user_commands({}, request.submit_commands).get("request_gpus", "0")
    return bool(request.gpus.count) or by_hand != "0"
