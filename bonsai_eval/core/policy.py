"""What an agent may do without asking."""

from typing import Literal

Autonomy = Literal["ask", "conservative", "balanced", "auto-accept", "yolo"]
Network = Literal["deny", "allow"]
Profile = Literal["full", "smol"]
