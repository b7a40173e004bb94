"""Lets transformers' `AutoConfig` and `AutoModel` open a saved model. They are slow to import, so it waits."""

from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook


class AnyNetwork:
    """`AutoModel` takes one class for a kind of configuration, and ours names its own."""

    @staticmethod
    def from_pretrained(*args: Any, config: Any, **kwargs: Any) -> Any:
        from ..networks.base import network_class

        return network_class(config.network).from_pretrained(*args, config=config, **kwargs)

    @staticmethod
    def _from_config(config: Any, **kwargs: Any) -> Any:
        from ..networks.base import network_class

        return network_class(config.network)._from_config(config, **kwargs)


def register_auto_classes() -> None:
    register_post_import_hook(_register_config, "transformers.models.auto.configuration_auto")
    register_post_import_hook(_register_model, "transformers.models.auto.modeling_auto")


def _register_config(auto: ModuleType) -> None:
    from ..networks.config import NetworkConfig

    auto.AutoConfig.register(NetworkConfig.model_type, NetworkConfig, exist_ok=True)


def _register_model(auto: ModuleType) -> None:
    from ..networks.config import NetworkConfig

    auto.AutoModel.register(NetworkConfig, AnyNetwork, exist_ok=True)
