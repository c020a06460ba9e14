"""What a result file says of a language model's tokens. Lengths are the server's own counts."""

from __future__ import annotations

from percore.results.figures import Estimate, Histogram, Latency, Record


class TokenCounts(Record):
    """What the successful requests of one copy of a server held, in some windows."""

    seconds: float
    # At the peak, a request that straddles an edge of a window adds to these two by its share
    # inside. Under a rate of arrivals, its tokens count when they come.
    input_inside: float
    output_inside: float
    # The rest are of the requests that arrived inside, however long they then took.
    requests: int
    prompt_tokens: int
    output_tokens: int
    cached_tokens: int | None = None  # It is null if the server does not say.
    ttft: Histogram = Histogram()
    tpot: Histogram = Histogram()
    longest_gap: Histogram = Histogram()


class Tokens(Record):
    """A server's tokens a second, and the times that its users wait for them."""

    input_per_second: Estimate
    output_per_second: Estimate | None = None  # Embeddings have no output tokens, and no times.
    prompt_tokens: float | None = None  # These two are the means of a request.
    output_tokens: float | None = None
    cached_share: float | None = None  # The server's cache supplied this share of the prompts.
    ttft_ms: Latency | None = None  # It runs from the scheduled arrival to the first token.
    tpot_ms: Latency | None = None  # It is each request's mean time for a token after the first.
    longest_gap_ms: Latency | None = None  # It is each request's longest wait between chunks.
    median_ttft_ms: Estimate | None = None  # These two are means of each trial's median.
    median_tpot_ms: Estimate | None = None
