"""Multiword tokens, whose words come from no cut of the text: Wolof's "moo" is "mu" and "a"."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.tagging.decisions import Decision, features, templates
from elinfer.tagging.hashing import ABSENT, Keyed, salt
from elinfer.tagging.sentences import Token, normal_form
from elinfer.tagging.spelling import spell
from elinfer.tagging.typography import straightened

_TEMPLATES = templates(
    """lower, form, length, capital, suffix2, suffix3, suffix4, prefix2, prefix3,
    lower@-1, lower@1, lower@2, suffix2@-1, suffix1@1, suffix2@1, prefix2@1, category@1,
    lower lower@-1, lower lower@1, lower category@1, lower suffix2@1"""
)
_SHORTEST_INNER_STEM = 3


class Rule(NamedTuple):
    """Replaces the two ends of a token, and keeps its stem. Tabs separate the new words."""

    prefix: str
    suffix: str
    new_prefix: str
    new_suffix: str
    has_stem: bool

    @classmethod
    def of(cls, token: Token) -> "Rule":
        form, words = _folded(token.form), _folded("\t".join(token.words))
        old, new, size = SequenceMatcher(None, form, words, autojunk=False).find_longest_match()
        is_inner = old > 0 or new > 0
        # Letters that two short words share by chance make no rule for other tokens.
        if size == 0 or (is_inner and (old == 0 or size < _SHORTEST_INNER_STEM)):
            return cls(form, "", words, "", False)
        return cls(form[:old], form[old + size :], words[:new], words[new + size :], True)

    def apply(self, form: str) -> tuple[str, ...]:
        form = normal_form(form)
        stem = form[len(self.prefix) : len(form) - len(self.suffix)]
        words = self.new_prefix + stem + self.new_suffix
        if len(form) > 1 and form.isupper():
            words = words.upper()
        elif form[0].isupper():
            words = words[0].upper() + words[1:]
        return tuple(words.split("\t"))

    @property
    def is_sound(self) -> bool:
        """Whether it is made of text, and gives two words or more, none of them empty."""
        if not all(isinstance(part, str) for part in self[:4]):
            return False
        words = self.new_prefix + "stem" * bool(self.has_stem) + self.new_suffix
        return re.fullmatch(r"[^\t\r\n]+(\t[^\t\r\n]+)+", words) is not None

    @property
    def host(self) -> int:
        """Which of the words holds the stem."""
        return self.new_prefix.count("\t")

    @property
    def salts(self) -> tuple[np.uint64, np.uint64]:
        """Hashes of the rule, and of the words that it adds, which other rules may add too."""
        added = self.new_prefix.split("\t")[:-1], self.new_suffix.split("\t")[1:]
        return salt("\n".join(self[:4])), salt("\n".join(map("\t".join, added)))


def _folded(form: str) -> str:
    """Return the lower case, with as many characters as the composed form has."""
    (form,) = straightened([normal_form(form)])
    lower = form.lower()
    return lower if len(lower) == len(form) else "".join(each.lower()[0] for each in form)


def _hashes(words: Sequence[str]) -> Array:
    return spell([straightened(words)]).column("lower").copy()


class _Candidates(NamedTuple):
    """An entry for each token and each rule that fits its ends."""

    places: Array
    rules: Array
    forms: Array  # the hash of the token
    hosts: Array  # the hash of the word that the stem would be in


@dataclass(frozen=True)
class Expander:
    """The rules that a corpus shows, and a decision on whether one applies to a token."""

    rules: tuple[Rule, ...]
    vocabulary: Keyed  # the corpus's words, in lower case
    decision: Decision

    @classmethod
    def learn(cls, tokens: Sequence[Token]) -> "Expander | None":
        """Return None for a corpus with no multiword token."""
        shown = [token for token in tokens if len(token.words) > 1 and all(token.words)]
        if not shown:
            return None
        rules = tuple(sorted(set(map(Rule.of, shown))))
        forms = [token.form for token in tokens]
        found = _candidates(rules, forms)
        answers = [
            len(tokens[place].words) > 1
            and _folded("\t".join(rules[rule].apply(forms[place])))
            == _folded("\t".join(tokens[place].words))
            for place, rule in zip(found.places, found.rules, strict=True)
        ]
        words = _hashes([word for token in tokens for word in token.words]).tolist()
        counts, ends = Counter(words), np.cumsum([0, *(len(token.words) for token in tokens)])
        # A token must not vouch for its own words: in new text it cannot.
        own = [words[ends[place] : ends[place + 1]] for place in found.places]
        known = [
            np.array([counts[key] > mine.count(key) for key, mine in zip(keys, own, strict=True)])
            for keys in (found.forms.tolist(), found.hosts.tolist())
        ]
        has_space = np.array([bool(token.after) for token in tokens])
        rows = np.concatenate(list(_rows(rules, forms, has_space, found, *known)))
        vocabulary = Keyed(np.array(sorted(counts), np.uint64))
        return cls(rules, vocabulary, Decision.learn(rows, np.array(answers)))

    def expand(self, forms: Sequence[str], has_space: Array) -> dict[int, tuple[str, ...]]:
        """Return the words of each multiword token, by its place."""
        found = _candidates(self.rules, forms)
        known = [self.vocabulary.index.find(keys) >= 0 for keys in (found.forms, found.hosts)]
        rows = _rows(self.rules, forms, has_space, found, *known)
        scores = np.concatenate([self.decision.scores(window) for window in rows])
        accepted = np.flatnonzero(scores > 0)
        # The best rule for a token comes last, and so stays.
        return {
            int(found.places[i]): self.rules[found.rules[i]].apply(forms[found.places[i]])
            for i in accepted[np.argsort(scores[accepted], kind="stable")]
        }


def _candidates(rules: Sequence[Rule], forms: Sequence[str]) -> _Candidates:
    by_ends = defaultdict(list)
    for number, rule in enumerate(rules):
        by_ends[rule.prefix, rule.suffix, rule.has_stem].append(number)
    sizes = {(len(rule.prefix), len(rule.suffix)) for rule in rules if rule.has_stem}

    def fitting(form: str) -> list[int]:
        ends = [
            (form[:i], form[len(form) - j :], True) for i, j in sorted(sizes) if i + j < len(form)
        ]
        return [number for key in [(form, "", False), *ends] for number in by_ends.get(key, ())]

    # Rules are tried once for each distinct form.
    pairs: list[tuple[str, int]] = []
    entries = {}
    for form in dict.fromkeys(forms):
        if numbers := fitting(_folded(form)):
            entries[form] = range(len(pairs), len(pairs) + len(numbers))
            pairs += [(form, number) for number in numbers]
    hosts = [rules[number].apply(form)[rules[number].host] for form, number in pairs]
    found = [(place, entry) for place, form in enumerate(forms) for entry in entries.get(form, ())]
    places, which = np.array(found, int).reshape(-1, 2).T
    chosen = np.array([number for _, number in pairs], int)
    wholes = _hashes([form for form, _ in pairs])
    return _Candidates(places, chosen[which], wholes[which], _hashes(hosts)[which])


def _rows(
    rules: Sequence[Rule],
    forms: Sequence[str],
    has_space: Array,
    found: _Candidates,
    is_form_known: Array,
    is_host_known: Array,
) -> Iterator[Array]:
    """Yield the candidates' features: the token's, alone and joined to the rule's two hashes."""
    salts = np.array([(np.uint64(0), *rule.salts) for rule in rules], np.uint64)
    states = np.array([[salt(f"{name} {i}") for i in range(4)] for name in ("known", "host")])
    knowledge = np.column_stack(
        [states[0, 2 * is_form_known + is_host_known], states[1, 1 * is_host_known], found.hosts]
    )
    repeats = np.bincount(found.places, minlength=len(forms))
    counts, done, start = repeats[repeats > 0], 0, 0
    for hashes in features(forms, has_space, repeats > 0, _TEMPLATES):
        own = np.repeat(hashes, counts[done : done + len(hashes)], axis=0)
        span = slice(start, start + len(own))
        done, start = done + len(hashes), span.stop
        own = np.hstack([own, knowledge[span]])[:, None, :]
        joined = np.where(own == ABSENT, ABSENT, own ^ salts[found.rules[span], :, None])
        yield joined.reshape(len(own), salts.shape[1] * own.shape[2])
