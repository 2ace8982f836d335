"""The live models that an outside agent uses beside the run's: their prices and their connections."""

import threading
from dataclasses import replace

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.errors import BonsaiError
from bonsai_eval.core.provider import Provider, ProviderError, Reply, Request
from bonsai_eval.models.choice import PROVIDER_NAMES, LiveModel
from bonsai_eval.models.formats import FORMATS
from bonsai_eval.models.live.connect import Connection, connect
from bonsai_eval.models.live.endpoint import cloud_of, read_address
from bonsai_eval.models.prices import look_up


def other_model(live: LiveModel, name: str, format: str) -> LiveModel:
    """The model of that name at the run's provider. Another maker's embeddings come from that maker."""
    maker, provider = FORMATS[format].maker, live.provider
    if maker != FORMATS[live.format].maker:
        provider = PROVIDER_NAMES["openai-chat" if maker == "openai" else "gemini"]
    own_prices = live.own_prices.get(name)
    if cloud := cloud_of(provider):
        name = cloud.model_name(name, live.model)
    address = read_address(provider)
    prices = own_prices or live.own_prices.get(name) or look_up(name, address.maker, address.url).prices
    return replace(live, provider=provider, model=name, prices=prices, own_address=address.is_own)


class OtherModels:
    """A connection to each, opened on first use and shared by every thread of a process."""

    def __init__(self, live: LiveModel) -> None:
        self._live = live
        self._lock = threading.Lock()
        self._connections: dict[tuple[str, str], Connection] = {}

    def beside(self, own: Provider) -> Provider:
        """A provider that sends to `own`, the run's model, whatever is not for another."""
        return _Routed(self, own)

    def provider(self, name: str, format: str) -> Provider:
        with self._lock:
            if (name, format) not in self._connections:
                try:
                    self._connections[name, format] = connect(other_model(self._live, name, format))
                except BonsaiError as error:
                    raise ProviderError(str(error), "fatal") from None
            return self._connections[name, format].provider()

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()


class _Routed:
    def __init__(self, others: OtherModels, own: Provider) -> None:
        self._others, self._own = others, own

    def complete(self, request: Request, cancel: CancelToken) -> Reply:
        if (wire := request.wire) and wire.model:
            return self._others.provider(wire.model, wire.format).complete(request, cancel)
        return self._own.complete(request, cancel)
