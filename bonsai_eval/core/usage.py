from bonsai_eval.core.immutable import immutable


@immutable
class Usage:
    """Tokens of one request. `prompt_tokens` includes cached ones; None means not reported."""

    prompt_tokens: int
    completion_tokens: int
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


# What a request used when it is known that nothing was generated.
NO_TOKENS = Usage(0, 0)
