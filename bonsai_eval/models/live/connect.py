"""One process's link to a live model."""

from bonsai_eval.core.provider import Provider
from bonsai_eval.models.live.endpoint import Address, Key, read_address, read_key
from bonsai_eval.models.live.model import LiveModel
from bonsai_eval.models.live.provider import LiveProvider
from bonsai_eval.models.live.transport import Transport


class Connection:
    """Shared by every thread of a process."""

    def __init__(self, model: LiveModel, address: Address, key: Key) -> None:
        self._model = model
        self._transport = Transport(address, key)
        self._key = key

    def provider(self) -> Provider:
        """A provider for one agent of one trial."""
        return LiveProvider(self._model, self._transport, self._key)

    def redact(self, text: str) -> str:
        return self._key.redact(text)

    def close(self) -> None:
        self._transport.close()


def connect(model: LiveModel) -> Connection:
    """Sends nothing. A missing key or a bad address is a BonsaiError."""
    address = read_address(model.provider)
    key = read_key(model.provider, address)
    return Connection(model, address, key)
