"""One HTTP exchange, which any thread can make and a token can end."""

from bonsai_eval.core.cancel import CancelToken
from bonsai_eval.core.provider import ProviderError, Wire
from bonsai_eval.models.formats.reader import Reader
from bonsai_eval.models.live.endpoint import Address, Key
from bonsai_eval.models.live.forwarder import Forwarder
from bonsai_eval.models.live.lines import Lines
from bonsai_eval.models.live.sdk import Sdk
from bonsai_eval.models.live.trouble import cut_short, with_fix


class Transport:
    def __init__(self, address: Address, key: Key) -> None:
        self._address, self._key = address, key
        self._lines = Lines(address)
        self._sdk = Sdk(address, key)
        self._forwarder = Forwarder(address, key)

    def exchange(
        self, path: str, body: bytes, reader: Reader, cancel: CancelToken, wire: Wire | None
    ) -> None:
        """Feed the answer to `reader`. Whatever keeps an answer from reaching it is a ProviderError."""
        with self._lines.call(cancel) as call:
            try:
                if wire:
                    self._forwarder.exchange(call, path, body, reader, wire)
                else:
                    self._sdk.exchange(call, path, body, reader)
            except ProviderError as error:
                raise with_fix(error, self._address, self._key) from None
            except Exception as error:  # The SDKs let errors of decoding and of the network through.
                cause = None if cancel.cancelled else error
                if failure := cut_short(cause, reader, self._address, sent=call.sent):
                    raise failure from None

    def close(self) -> None:
        self._lines.close()
