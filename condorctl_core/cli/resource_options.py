"""The options that say what a job asks of the pool, for `submit`, `run` and `resubmit`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from condorctl_core.commands.resources import Resources

Text = str | None
Texts = list[str] | None


def option(name: str, metavar: str | None, help_text: str, **limits: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=help_text, **limits)


@dataclass(kw_only=True)
class ResourceOptions:
    """Numbers are text here, since each may be a sweep's `{column}`."""

    cpus: Annotated[Text, option("--cpus", "N", "CPU cores.")] = None
    memory: Annotated[Text, option("--memory", "SIZE", "Such as 4GB. A bare number is MB.")] = None
    disk: Annotated[Text, option("--disk", "SIZE", "Such as 20GB. A bare number is MB.")] = None
    runtime: Annotated[
        Text, option("--runtime", "TIME", "A limit such as 2h. A bare number is minutes.")
    ] = None
    gpus: Annotated[Text, option("--gpus", "N", "GPUs.")] = None
    gpu_model: Annotated[
        Texts, option("--gpu-model", "MODEL", "Any of these, such as A100,H100.")
    ] = None
    gpu_memory: Annotated[
        Text, option("--gpu-memory", "SIZE", "At least this much on the card.")
    ] = None
    gpu_capability: Annotated[Text, option("--gpu-capability", "X.Y", "At least this one.")] = None
    platform: Annotated[Text, option("--platform", "HOST", "Run on this machine.")] = None
    no_auto_target: Annotated[
        bool, option("--no-auto-target", None, "Leave the choice of a GPU machine to HTCondor.")
    ] = False
    ignore_software_needs: Annotated[
        bool,
        option(
            "--ignore-software-needs", None, "Also use machines that seem unable to run its builds."
        ),
    ] = False
    requirements: Annotated[
        Texts, option("--requirements", "EXPR", "A condition on the machine. Repeatable.")
    ] = None
    rank: Annotated[Text, option("--rank", "EXPR", "Which machines to prefer.")] = None
    notify: Annotated[Text, option("--notify", "EMAIL", "Mail when the job ends.")] = None
    settings: Annotated[
        Texts, option("--set", "KEY=VALUE", "Any submit command or +Attribute. Repeatable.")
    ] = None
    auto_retry: Annotated[
        bool,
        option(
            "--auto-retry", None, "Try again with more memory or disk, or after a node's fault."
        ),
    ] = False

    def resources(self) -> "Resources":
        from condorctl_core.commands.resources import Resources

        return Resources(**{field.name: getattr(self, field.name) for field in fields(Resources)})


def with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of the command's first parameter, a dataclass, in its place."""
    first, *others = inspect.signature(command).parameters.values()
    shared = inspect.signature(first.annotation).parameters
    parameters = [one.replace(kind=one.KEYWORD_ONLY) for one in (*shared.values(), *others)]

    def flat(**values: Any) -> None:
        command(first.annotation(**{name: values.pop(name) for name in shared}), **values)

    flat.__doc__ = command.__doc__
    flat.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return flat
