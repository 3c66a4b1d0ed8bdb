"""Replies of language models, piece by piece."""

import ctypes
import os
import secrets
from collections.abc import Callable, Generator, Sequence
from typing import Any, Literal, TypedDict, Unpack

from lamna import _library as c
from lamna._session import Placement, Session, Watcher, check_names


class Message(TypedDict):
    role: Literal["user", "assistant", "system"]
    content: str


class Sampling(TypedDict, total=False):
    """As in chat.h. What is left out is what the model's publisher recommends."""

    max_tokens: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    seed: int  # random when left out
    stops: Sequence[str]


def _message(message: Message) -> c.Struct:
    role = c.choose("role", message["role"], ("user", "assistant", "system"))
    return c.message(role=role, text=message["content"])


class Chat(Session):
    """A language model: a folder, a GGUF file, a hub id, or None for the default."""

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        *,
        quant: Literal["none", "int8", "int4"] = "none",
        chat_template: str | None = None,
        context: int = 0,
        endless: bool = False,
        on_progress: Watcher | None = None,
        **placement: Unpack[Placement],
    ) -> None:
        options = c.chat_options(
            quant=c.choose("quant", quant, ("none", "int8", "int4")),
            chat_template=chat_template,
            context=context,
            endless=endless,
        )
        super().__init__("chat", placement)
        self._open("chat", c.encode(model), options, on_progress)

    def reply(
        self, messages: str | Sequence[Message], **sampling: Unpack[Sampling]
    ) -> Generator[str, None, None]:
        """Answers a whole conversation, or one message of the user's. Closing it stops the model."""
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        array = (c.message * len(messages))(*map(_message, messages))
        return self._ask({"messages": array, "message_count": len(array)}, sampling)

    def complete(self, prompt: str, **sampling: Unpack[Sampling]) -> Generator[str, None, None]:
        """Continues plain text."""
        return self._ask({"prompt": prompt}, sampling)

    def _ask(self, question: dict[str, Any], sampling: Sampling) -> Generator[str, None, None]:
        check_names(dict(sampling), Sampling)
        stops = sampling.get("stops", ())
        stops = [stops] if isinstance(stops, str) else stops
        fields = {"seed": secrets.randbits(32), **question, **sampling, "stop_count": len(stops)}
        fields["stops"] = (ctypes.c_char_p * len(stops))(*map(c.encode, stops))

        def job(callbacks: Any, say: Callable[[str], None]) -> None:
            chat, request, reply = self._handles.model, c.chat_request(), ctypes.c_void_p()
            c.library().lamna_chat_defaults(chat, ctypes.byref(request))
            stream = c.on_piece(lambda _, piece, size: say(c.decode(ctypes.string_at(piece, size))))
            request.update({**fields, "stream": stream})
            c.call("lamna_chat_reply", chat, ctypes.byref(request), callbacks, ctypes.byref(reply))
            c.library().lamna_reply_free(reply)

        return self._stream(job, None)
