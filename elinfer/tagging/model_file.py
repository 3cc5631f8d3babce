"""The model file: a zip of NumPy arrays and a JSON header. Nothing in it is pickled."""

import json
import math
import os
import zipfile
import zlib
from dataclasses import fields
from typing import Any

import numpy as np

from elinfer import __version__
from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.files import atomic_path
from elinfer.resources import require_memory
from elinfer.tagging.bundles import choices
from elinfer.tagging.decisions import Decision
from elinfer.tagging.design import MOST_TAGS
from elinfer.tagging.features import FEATURE_SETS, Background, FeatureEncoder
from elinfer.tagging.hashing import Keyed
from elinfer.tagging.lexicon import Lexicon
from elinfer.tagging.model import TaggerModel
from elinfer.tagging.multiword import Expander, Rule
from elinfer.tagging.segmentation import Segmenter
from elinfer.tagging.training import WIDEST_BEAM
from elinfer.tagging.weights import Weights
from elinfer.tagging.word_vectors import DIMENSIONS, WordVectors

# Version 2 added the segmenter and bundled tags. A file of version 1 has neither.
FORMAT, VERSION = "elinfer tagger", 2

_HEADER = "header.json"
_TYPES: dict[type, tuple[str, ...]] = {
    Weights: ("u8", "i4", "f4", "i8", "u2", "f4", "i8", "f4"),
    Lexicon: ("u8", "i4", "i4", "f4"),
    WordVectors: ("u8", "f4"),
    Decision: ("u8", "f4"),
    Keyed: ("u8",),
}
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
_MALFORMED = (LookupError, TypeError, ValueError)


def write_model(
    path: str | os.PathLike[str],
    model: TaggerModel,
    segmenter: Segmenter | None,
    extras: dict[str, Any],
) -> None:
    """Write a model, and the tagger's own JSON, so that the same model gives the same bytes."""
    background = model.encoder.background
    header = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "tags": model.tags,
        "features": model.encoder.feature_set,
        "has_background": background is not None,
        "beam": int(model.beam),
        "exponents": [model.word_exponent, model.sentence_exponent],
        "is_bundled": model.is_bundled,
        "tagger": extras,
    }
    tables: dict[str, Any] = {"weights": model.weights, "lexicon": model.encoder.lexicon}
    if background is not None:
        tables |= {"automatic": background.lexicon, "vectors": background.vectors}
    if segmenter is not None:
        expander = segmenter.expander
        header["segmenter"] = {
            "cuts_letters": segmenter.cuts_letters,
            "cuts_numbers": segmenter.cuts_numbers,
            "joins_spaces": segmenter.joins_spaces,
            "rules": expander.rules if expander else [],
        }
        tables |= {"token_end": segmenter.token_end, "sentence_end": segmenter.sentence_end}
        if expander is not None:
            tables |= {"vocabulary": expander.vocabulary, "expansion": expander.decision}
    with atomic_path(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr(_entry(_HEADER), json.dumps(header, indent=1))
        for name, table in tables.items():
            for field, dtype in zip(fields(table), _TYPES[type(table)], strict=True):
                with archive.open(_entry(f"{name}/{field.name}.npy"), "w", force_zip64=True) as out:
                    np.save(out, getattr(table, field.name).astype(dtype), allow_pickle=False)


def _entry(name: str) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name)
    entry.compress_type = zipfile.ZIP_DEFLATED
    return entry


def read_model(
    path: str | os.PathLike[str],
) -> tuple[TaggerModel, Segmenter | None, dict[str, Any]]:
    """Read a model, its segmenter if it has one, and the tagger's own JSON."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                size = sum(entry.file_size for entry in archive.infolist())
                require_memory(size // 8, 1, f"loading {path}")
                header = _read_header(archive, path)
                model, segmenter = _read_model(archive, header), _read_segmenter(archive, header)
                return model, segmenter, dict(header["tagger"])
        except InputError:
            raise
        except _UNREADABLE + _MALFORMED as error:
            raise InputError(
                f"{path} is truncated or damaged, or is not a tagger model ({error})"
            ) from None


def _read_header(archive: zipfile.ZipFile, path: Any) -> dict[str, Any]:
    header = json.loads(archive.read(_HEADER))
    _require(header["format"] == FORMAT and header["version"] >= 1, "its header")
    if header["version"] > VERSION:
        raise InputError(
            f"{path} is a newer model (version {header['version']}; this elinfer reads up to "
            f"{VERSION}): upgrade elinfer, or train the model again"
        )
    return header


def _read_table(archive: zipfile.ZipFile, name: str, kind: Any) -> Any:
    arrays = []
    for field, dtype in zip(fields(kind), _TYPES[kind], strict=True):
        with archive.open(f"{name}/{field.name}.npy") as source:
            array = np.lib.format.read_array(source, allow_pickle=False)
        arrays.append(array.astype(dtype, order="C", casting="equiv", copy=False))
        _require(np.isfinite(array).all(), field.name)
    _require(arrays[0].ndim == 1, f"the keys of {name}")
    return kind(*arrays)


def _read_model(archive: zipfile.ZipFile, header: dict[str, Any]) -> TaggerModel:
    tags, beam = tuple(header["tags"]), int(header["beam"])
    exponents = [float(exponent) for exponent in header["exponents"]]
    _require(0 < len(tags) <= MOST_TAGS and all(isinstance(tag, str) for tag in tags), "the tags")
    _require(header["features"] in FEATURE_SETS and 1 <= beam <= WIDEST_BEAM, "the settings")
    _require(all(0 < exponent < math.inf for exponent in exponents), "the calibration")
    weights = _read_table(archive, "weights", Weights)
    is_bundled = bool(header.get("is_bundled"))
    _check_weights(weights, len(tags), (choices(tags, is_bundled).max(axis=1) + 1).sum())
    background = None
    if header["has_background"]:
        vectors = _read_table(archive, "vectors", WordVectors)
        _require(vectors.vectors.shape == (len(vectors.keys), DIMENSIONS), "the vectors")
        background = Background(_read_lexicon(archive, "automatic", len(tags)), vectors)
    encoder = FeatureEncoder(
        header["features"], _read_lexicon(archive, "lexicon", len(tags)), background
    )
    return TaggerModel(tags, encoder, weights, beam, exponents[0], exponents[1], is_bundled)


def _read_segmenter(archive: zipfile.ZipFile, header: dict[str, Any]) -> Segmenter | None:
    if "segmenter" not in header:
        return None
    settings, expander = header["segmenter"], None
    if rules := tuple(Rule(*rule) for rule in settings["rules"]):
        _require(all(rule.is_sound for rule in rules), "the multiword rules")
        vocabulary = _read_table(archive, "vocabulary", Keyed)
        expander = Expander(rules, vocabulary, _read_decision(archive, "expansion"))
    return Segmenter(
        bool(settings["cuts_letters"]),
        bool(settings["cuts_numbers"]),
        bool(settings["joins_spaces"]),
        _read_decision(archive, "token_end"),
        _read_decision(archive, "sentence_end"),
        expander,
    )


def _read_decision(archive: zipfile.ZipFile, name: str) -> Decision:
    decision = _read_table(archive, name, Decision)
    _require(decision.keys.shape == decision.weights.shape, name)
    return decision


def _read_lexicon(archive: zipfile.ZipFile, name: str, n_tags: int) -> Lexicon:
    lexicon = _read_table(archive, name, Lexicon)
    _require(lexicon.entries.shape == lexicon.tags.shape == (lexicon.counts.size,), name)
    _require(
        _is_index(lexicon.entries, len(lexicon.keys)) and _is_index(lexicon.tags, n_tags), name
    )
    _require((lexicon.counts > 0).all(), name)
    return lexicon


def _check_weights(table: Weights, n_tags: int, n_scores: int) -> None:
    """The compiled loops trust every index."""
    is_sound = (
        table.keys.shape == table.rows.shape == table.scales.shape
        and table.indptr.ndim == 1
        and table.tags.shape == table.values.shape == (table.indptr[-1],)
        and table.indptr[0] == 0
        and (np.diff(table.indptr) >= 0).all()
        and _is_index(table.rows, len(table.indptr) - 1)
        and _is_index(table.tags, n_scores)
        and table.history_pairs.shape[1:] == (2,)
        and _is_index(table.history_pairs, n_tags + 1)
        and table.history.shape == (n_tags + 1 + len(table.history_pairs), n_scores)
    )
    _require(is_sound, "the weights")


def _is_index(values: Array, size: int) -> bool:
    return bool(((values >= 0) & (values < size)).all())


def _require(condition: Any, part: str) -> None:
    if not condition:
        raise ValueError(f"something is wrong with {part}")
