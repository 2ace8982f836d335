"""What an agent may be given, and may do without asking."""

from typing import Literal

Autonomy = Literal["ask", "conservative", "balanced", "auto-accept", "yolo"]
Network = Literal["deny", "allow"]
NetworkPolicy = Network | list[str]  # A list has the only hosts that can be reached.
Profile = Literal["full", "smol"]

MAX_INSTRUCTION_BYTES = 1_000_000  # For the headless agent, and so for a benchmark request.
