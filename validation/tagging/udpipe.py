"""UDPipe 1 as a peer: its tokenizer and its tagger, trained on the files that elinfer gets.

Training takes minutes. If ELINFER_UDPIPE_DIR names a folder, models are kept there and used again.
"""

import json
import os
import tempfile
import time
from pathlib import Path

from ufal import udpipe


class UDPipe:
    """Its defaults, but for the tokenizer's epochs and the tagger's iterations.

    It chooses the best of them on the development file, if there is one.
    """

    def __init__(self, training: Path, development: Path | None, epochs: int, iterations: int):
        with tempfile.TemporaryDirectory() as scratch:
            folder = os.environ.get("ELINFER_UDPIPE_DIR", scratch)
            name = f"{training.stem}-{training.stat().st_size}-{epochs}-{iterations}"
            model, record = Path(folder, f"{name}.udpipe"), Path(folder, f"{name}.json")
            if not record.exists():
                started = time.process_time()
                model.write_bytes(_train(training, development, epochs, iterations))
                record.write_text(json.dumps({"seconds": time.process_time() - started}))
            self.training_seconds = json.loads(record.read_text())["seconds"]
            self._model = udpipe.Model.load(str(model))

    def annotate(self, content: str, format: str = "tokenize") -> str:
        """Return the CoNLL-U of running text, or with format "conllu" of its gold words."""
        steps = udpipe.Pipeline.DEFAULT, udpipe.Pipeline.NONE
        return udpipe.Pipeline(self._model, format, *steps, "conllu").process(content)


def _train(training: Path, development: Path | None, epochs: int, iterations: int) -> bytes:
    options = f"epochs={epochs}", f"iterations={iterations}", udpipe.Trainer.NONE
    error = udpipe.ProcessingError()
    model = udpipe.Trainer.train(
        "morphodita_parsito", _read(training), _read(development), *options, error
    )
    if error.occurred():
        raise RuntimeError(error.message)
    return model


def _read(path: Path | None) -> udpipe.Sentences:
    reader, sentences = udpipe.InputFormat.newConlluInputFormat(), udpipe.Sentences()
    reader.setText(path.read_text(encoding="utf-8") if path else "")
    while reader.nextSentence(sentence := udpipe.Sentence()):
        sentences.append(sentence)
    return sentences
