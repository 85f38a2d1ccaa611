"""The provider: which pool, and one login to it."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Optional

from snakemake_interface_storage_plugins.settings import StorageProviderSettingsBase
from snakemake_interface_storage_plugins.storage_provider import (
    ExampleQuery,
    QueryType,
    StorageProviderBase,
    StorageQueryValidationResult,
)

from snakemake_storage_plugin_condorssh import queries
from snakemake_storage_plugin_condorssh.stored import StorageObject

if TYPE_CHECKING:
    from condorctl_core.model.config import Config
    from condorctl_core.remote.pool_files.catalog import Catalog


@dataclass
class StorageProviderSettings(StorageProviderSettingsBase):
    # Snakemake builds its flags from these annotations, and does not understand `str | None`.
    config: Optional[str] = field(  # noqa: UP045
        default=None,
        metadata={"help": "The pool's config file. Otherwise the one that the executor uses."},
    )
    host: Optional[str] = field(  # noqa: UP045
        default=None,
        metadata={"help": "The access point, as you would give it to ssh. Needs no config file."},
    )


class StorageProvider(StorageProviderBase):
    # The executor sets this, so that its flags choose the pool for both.
    executors_config: ClassVar[Callable[[], "Config"] | None] = None

    def __post_init__(self) -> None:
        from snakemake_executor_plugin_condorssh.storage import storage_hooks

        storage_hooks.install()
        # The hooks set these for the default provider: the prefix of its queries, and whether
        # a file of the project is one that the laptop should supply if the pool lacks it.
        self.default_prefix: str | None = None
        self.is_source_file: Callable[[str, str], bool] = lambda name, local_name: False
        self.warned: set[str] = set()

    @cached_property
    def config(self) -> "Config":
        from condorctl_core.config_file import load_config

        file, host = self.settings.config, self.settings.host
        if not (file or host) and StorageProvider.executors_config:
            return StorageProvider.executors_config()
        return load_config(file and os.fspath(file), host=host)

    @cached_property
    def catalog(self) -> "Catalog":
        from condorctl_core.remote import lending
        from condorctl_core.remote.pool_files.catalog import Catalog

        return Catalog(lending.keep(self.config))

    @classmethod
    def get_storage_object_cls(cls) -> type[StorageObject]:
        return StorageObject

    @classmethod
    def example_queries(cls) -> list[ExampleQuery]:
        examples = {
            "data/{sample}.fastq": "Below your home folder on the access point.",
            "/staging/ada/genome.fa": "An absolute path on the access point.",
        }
        return [
            ExampleQuery(queries.SCHEME + path, description, QueryType.ANY)
            for path, description in examples.items()
        ]

    @classmethod
    def is_valid_query(cls, query: str) -> StorageQueryValidationResult:
        objection = queries.objection(query)
        return StorageQueryValidationResult(query, objection is None, objection)

    @property
    def local_default_prefix(self) -> str | None:
        """Where Snakemake believes the workflow's own paths to be."""
        prefix = self.default_prefix
        return prefix and str(self.local_prefix / queries.local_name(prefix))

    # Most questions are answered from memory.

    def use_rate_limiter(self) -> bool:
        return False

    def rate_limiter_key(self, query: str, operation: Any) -> None:
        return None

    def default_max_requests_per_second(self) -> float:
        return 10
