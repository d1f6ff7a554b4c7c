"""`describe` blends prompts by a sentence. Sentence encoders cannot tell 0.6 from 2.4, so numbers are parsed apart."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from dpdt.adaptation.base import Adaptation, AdaptationSettings, Occasion
from dpdt.adaptation.evidence import Sentence
from dpdt.adaptation.match import convex_weights
from dpdt.adaptation.task_inference import blended, noted
from dpdt.config.base import Positive
from dpdt.config.schema import SuiteChoice
from dpdt.envs.sentences import sentence_of
from dpdt.errors import DpdtError, nearest_choice
from dpdt.policy.encoders.sentences import embed_sentences
from dpdt.policy.policy import Policy

SMALL = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
NUMBER = re.compile(rf"(?<![\w.])([-+]?(?:\d+(?:[.,]\d+)?|\.\d+)(?:e[-+]?\d{{1,2}})?|(?:{'|'.join(SMALL)})\b)")
DEGREES = re.compile(r"\s*(°|deg)")
FILLERS = re.compile(r"\b(?:an?(?= \w)|the|it|them|please|and|then|now|per)\b")
# Each word stands for the first of its group. A sentence encoder cannot take the place of this list, since it finds
# "close the drawer" more like "open the drawer" than most paraphrases are.
GROUPS = (
    "take pick grab grasp get fetch lift", "put place set move bring carry", "push press hit tap", "pull drag",
    "wipe clean sweep", "close shut", "turn rotate twist", "go run walk drive head", "stack pile", "in into inside",
    "on onto", "to toward", "block cube", "table desk", "cup mug", "metre meter", "degree deg", "round around",
)  # fmt: skip
SYNONYMS = {word: group.split()[0] for group in GROUPS for word in group.split()}


@dataclass(frozen=True)
class Wording:
    # With `#` for each number.
    words: str
    numbers: tuple[float, ...]
    are_degrees: tuple[bool, ...]

    @staticmethod
    def of(sentence: str) -> "Wording":
        plain = unicodedata.normalize("NFKC", sentence).casefold().replace("\u2212", "-")
        parts = NUMBER.split(" ".join(plain.split()).rstrip(".!"))
        numbers = [SMALL.index(text) if text in SMALL else _number(text) for text in parts[1::2]]
        return Wording("#".join(parts[::2]), tuple(numbers), tuple(bool(DEGREES.match(text)) for text in parts[2::2]))

    @property
    def terms(self) -> list[str]:
        """Returns the words that carry the meaning, without plurals and with one word for all its synonyms."""
        words = re.findall(r"\w+|#", FILLERS.sub("", re.sub(r"\b(pick\b.*?) up\b", r"\1", self.words)))
        return [SYNONYMS.get(stem := re.sub(r"(?<=\w\w)s$", "", word), stem) for word in words]

    def is_part_of(self, other: "Wording") -> bool:
        """Returns whether `other` has all of these terms, in the same order apart from the leading verb."""
        ours, theirs = self.terms, iter(other.terms)
        return bool(ours) and ours[0] in other.terms and all(term in theirs for term in ours[1:])


def _number(text: str) -> float:
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        raise DpdtError(f"the comma in {text} could mark thousands or decimals; use a decimal point, or no mark")
    return float(text.replace(",", "."))


def offsets(known: np.ndarray, wanted: np.ndarray, are_degrees: np.ndarray) -> np.ndarray:
    """Returns each row of `known` minus `wanted`, in standard deviations. Angles take the shorter way round."""
    differences = np.where(are_degrees, (known - wanted + 180) % 360 - 180, known - wanted)
    return differences / known.std(0)


# The penalty on a task's distance from the wanted numbers, relative to that on missing those numbers.
LOCALITY = 0.1
LEAST_WEIGHT, NEAREST = 0.01, 8


class DescribeSettings(AdaptationSettings):
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    # In cosine similarity. A wording that is this much less alike counts 1/e as much.
    temperature: Positive = 0.03
    # In a pipeline, whether the other adaptations begin from this one.
    starts_others: bool = False


def _between(alike: Sequence[Wording], asked: Wording) -> tuple[np.ndarray, str]:
    """Returns weights that interpolate between sentences which differ only in their numbers, and any notice."""
    known = np.array([each.numbers for each in alike])
    varies, even = np.ptp(known, axis=0) > 0, np.full(len(alike), 1 / len(alike))
    if not varies.any():
        return even, ""
    if len(asked.numbers) not in (len(varies), varies.sum()):
        return even, f"it has {len(asked.numbers)} numbers where they have {len(varies)}, so all are blended evenly"
    wanted = np.array(asked.numbers)[varies] if len(asked.numbers) == len(varies) else np.array(asked.numbers)
    gaps = offsets(known[:, varies], wanted, np.array(alike[0].are_degrees)[varies])
    distances = np.linalg.norm(gaps, axis=1)
    if distances.min() < 1e-9:
        return (distances < 1e-9) / (distances < 1e-9).sum(), ""
    is_outside = ((gaps > 0).all(0) | (gaps < 0).all(0)).any()
    # Far tasks would get next to no weight, at costs so large that the solver does not converge.
    near, weights = np.argsort(distances, kind="stable")[:NEAREST], np.zeros(len(alike))
    costs = np.diag(LOCALITY * distances[near] ** 2 / distances.min())
    weights[near] = convex_weights(np.hstack([gaps[near], costs]))
    return weights, "its number lies beyond every training task's, so the nearest is taken" if is_outside else ""


def tasks_meant(text: str, policy: Policy, tasks: Sequence[str]) -> list[str]:
    """Returns the task that a sentence asks for, or the tasks of one wording between whose numbers it lies."""
    asked, choice = Wording.of(text), SuiteChoice(**policy.origin.suite)
    sentences = {task: sentence_of(choice, task) for task in tasks}
    known = {task: Wording.of(sentence) for task, sentence in sentences.items()}
    alike = (
        {task: each for task, each in known.items() if each.words == asked.words}
        or {task: each for task, each in known.items() if each.terms == asked.terms}
        or {task: each for task, each in known.items() if asked.is_part_of(each)}
    )
    if len({each.words for each in alike.values()}) != 1:
        cause = "fits several tasks" if alike else "is like no task"
        raise DpdtError(f"{text!r:.100} {cause} of this policy; {nearest_choice(text, sentences.values())}")
    if same := [task for task, each in alike.items() if each.numbers == asked.numbers]:
        return same
    numbers = np.array([each.numbers for each in alike.values()])
    varies = np.ptp(numbers, axis=0) > 0
    keeps_rest = len(asked.numbers) != len(varies) or (numbers[0] == asked.numbers)[~varies].all()
    if not keeps_rest or (asked.numbers and not varies.any()) or _between(list(alike.values()), asked)[1]:
        examples = nearest_choice(text, map(sentences.__getitem__, alike))
        raise DpdtError(f"the numbers of {text!r:.100} do not lie between those of this policy's tasks; {examples}")
    return list(alike)


def _shares(text: str, wordings: Sequence[str], examples: Sequence[str], settings: DescribeSettings) -> np.ndarray:
    """Returns each wording's weight. The encoder runs only if there are several and none matches exactly."""
    same = np.array([words == Wording.of(text).words for words in wordings])
    if same.any() or len(wordings) == 1:
        return (same | (len(wordings) == 1)).astype(float)
    asked, *known = embed_sentences(settings.encoder, [text, *examples])
    return torch.from_numpy(np.array(known) @ asked / settings.temperature).softmax(0).numpy()


@torch.no_grad()
def describe(policy: Policy, sentence: Sentence, occasion: Occasion) -> Policy:
    if not occasion.candidates:
        return policy.fork(policy.conditioner.shared())
    choice, asked = SuiteChoice(**policy.origin.suite), Wording.of(sentence.text)
    sentences = {task: sentence_of(choice, policy.tasks[task]) for task in occasion.candidates}
    groups: dict[str, dict[int, Wording]] = {}
    for task, text in sentences.items():
        wording = Wording.of(text)
        groups.setdefault(wording.words, {})[task] = wording
    examples = [sentences[min(group)] for group in groups.values()]
    shares = _shares(sentence.text, list(groups), examples, occasion.settings)
    weights, notices = np.zeros(len(policy.tasks)), []
    for share, group in zip(shares, groups.values(), strict=True):
        within, notice = _between(list(group.values()), asked)
        weights[list(group)] = share * within
        notices.append(notice)
    weights[weights < LEAST_WEIGHT * weights.max()] = 0
    weights /= weights.sum()
    nearest = "" if asked.words in groups else f"the most similar training task is {sentences[int(weights.argmax())]!r}"
    blend = {int(task): float(weights[task]) for task in np.flatnonzero(weights)}
    adapted = policy.fork(blended(policy, blend)).aim_at(float(weights @ policy.scaling.task_targets.cpu().numpy()))
    return noted(
        adapted,
        blend={policy.tasks[task]: weight for task, weight in blend.items()},
        notice="; ".join(filter(None, [nearest, notices[int(shares.argmax())]])),
    )


DESCRIBE = Adaptation(describe, Sentence, DescribeSettings, only_chooses=True, wherever="match")
