"""Streams that are read as fast as they come, with the standard library alone."""

import http.client
import json
import socket
import threading

DEADLINE_S = 120


def body_for(seed, prompt, max_tokens):
    """Sampled, with penalties that depend on where the prompt ends."""
    sampling = {"temperature": 1.0, "seed": seed, "frequency_penalty": 0.01, "repetition_penalty": 1.05}
    wanted = {"logprobs": 0, "return_token_ids": True, "ignore_eos": True}
    return {"prompt": prompt, "max_tokens": max_tokens} | sampling | wanted


def scored(choice):
    scores = choice["logprobs"]["token_logprobs"] if choice.get("logprobs") else []
    return [list(pair) for pair in zip(choice.get("token_ids") or [], scores, strict=True)]


class Stream:
    """`tokens` grows, as [id, log-probability], until `close`. `error` says why it ended too soon."""

    def __init__(self, port, body):
        self.body, self.tokens, self.status, self.error = body, [], None, None
        self.error_type = None
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=DEADLINE_S)
        self._connection.request("POST", "/v1/completions", json.dumps(body | {"stream": True}))
        self._socket = self._connection.sock
        self._is_closing = False
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self):
        try:
            response = self._connection.getresponse()
            self.status = response.status
            for line in response:
                if line.startswith(b"data: [DONE]"):
                    return
                if not line.strip() or line.startswith(b":"):
                    continue
                event = json.loads(line.removeprefix(b"data: "))
                if "error" in event:
                    self.error, self.error_type = event["error"]["message"], event["error"]["type"]
                    return
                for choice in event["choices"]:
                    self.tokens += scored(choice)
            raise ConnectionError("the stream broke off")
        except (OSError, http.client.HTTPException, json.JSONDecodeError) as error:
            self.error = None if self._is_closing else repr(error)

    def finish(self):
        self._reader.join()
        self._connection.close()
        return self

    def close(self):
        self._is_closing = True
        if self._reader.is_alive():
            self._socket.shutdown(socket.SHUT_RDWR)
        self.finish()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
