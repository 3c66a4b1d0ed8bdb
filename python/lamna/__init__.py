"""Stable Diffusion and chat, through Lamna's C library.

import lamna

lamna.Pipeline("sample").generate("a fox on blue")[0].save("fox.png")
for piece in lamna.Chat().reply("Why is the sky blue?"):
    print(piece, end="", flush=True)
"""

from lamna._chat import Chat, Message, Sampling
from lamna._library import Code, Error
from lamna._pipeline import Control, Lora, Pipeline, Settings
from lamna._session import Placement, Progress, devices, version

__all__ = [
    "Chat",
    "Code",
    "Control",
    "Error",
    "Lora",
    "Message",
    "Pipeline",
    "Placement",
    "Progress",
    "Sampling",
    "Settings",
    "devices",
    "version",
]
