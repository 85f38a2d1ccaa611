"""A task that needs the laptop's own paths, and could not have them; see node/misplaced.py."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Misplaced:
    """`finding` continues a sentence that begins with "it".

    `obstacle` is "input", or a path that the node needs for itself, or nothing if the node forbids
    namespaces.
    """

    finding: str
    obstacle: str

    @property
    def advice(self) -> str:
        if self.obstacle == "input":
            return "Those paths lead nowhere. Make that file again, as with `--forcerun RULE`."
        if self.obstacle:
            return (
                f"It cannot have your machine's paths, because the node uses {self.obstacle} too, "
                "for itself, in `job_setup` or below `shared_paths`. Keep the project, its inputs "
                "and its outputs apart from that, or use relative paths."
            )
        return (
            "It can have your machine's paths only on a node that allows user namespaces, and "
            "found none. Use relative paths, or ask the pool's administrators for such nodes, "
            "and choose them by `requirements`."
        )
