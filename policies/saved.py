"""A trained policy in a folder: ``policy.json`` describes it, and ``weights.safetensors`` holds its
arrays. Neither can carry code."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from annotated_types import Interval
lazy from safetensors import SafetensorError
lazy from safetensors.numpy import load, save

from opebench.core.actions import Actions
from opebench.core.blocks import Table, blocks
from opebench.core.candidate_sets import CandidateSets
from opebench.core.errors import InputError
from opebench.core.frames import as_pandas
from opebench.core.log import MAX_ACTIONS
from opebench.core.settings import Setting
from opebench.datasets.graphs.graph import Graph, Relation
from opebench.models.features import Column, Encoder
from opebench.policies.devices import require
from opebench.policies.pair_inputs import PairSchema
from opebench.policies.ranker import Ranker, top
from opebench.policies.schema import Schema, listing
from opebench.policies.scorer_format import Writer, restore, restore_format_1
from opebench.policies.task import Inputs, Space
from opebench.policies.tree import rules_of

FORMAT = 2
DESCRIPTION, WEIGHTS = "policy.json", "weights.safetensors"

type Offers = Iterable[Iterable[Any]]


@dataclass(frozen=True, eq=False, repr=False)
class TrainedPolicy:
    """A trained policy chooses actions for contexts that have the columns of its training log.

    A context is a DataFrame, whose columns are found by name, or an array with the same columns in
    the same order. `opebench.load_policy` and a learning result's ``policy`` return one.

    Attributes:
        ranker: The policy itself, on encoded contexts.
        schema: How contexts are encoded, and how actions are labelled.
        space: What its networks were built from.
        about: How it was made: the ``learner``, the configuration that was ``chosen``, and so on.
        training_rows: The fingerprints of the rows of a user's log that trained it, by which
            `evaluate` recognises them. None if they are not known.
    """

    ranker: Ranker
    schema: Schema
    space: Space
    about: Mapping[str, Any]
    training_rows: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"TrainedPolicy({self.about.get('learner')}, {len(self.actions):,} actions)"

    @property
    def actions(self) -> pd.Index:
        """The labels of the actions, in the order of the columns of `scores` and `probs`."""
        return self.schema.actions

    @property
    def rules(self) -> str | None:
        """A policy tree's rules, one a line, in the log's own columns. None for other policies."""
        return rules_of(self.ranker, self.schema)

    def scores(self, context: Any, offers: Offers | None = None) -> np.ndarray:
        """Score every action in each context.

        Args:
            context: A DataFrame, or a (contexts, columns) array.
            offers: For each context, a list of the labels of the actions on offer. By default,
                every action is.

        Returns:
            (contexts, actions) scores, where higher is better and −∞ is not on offer.
        """
        return self.ranker.scores(self._inputs(context, offers))

    def probs(self, context: Any, offers: Offers | None = None) -> np.ndarray:
        """Return the (contexts, actions) probabilities with which the policy takes each action.

        The arguments are those of `scores`. An action that is not on offer has probability 0.
        """
        return self.ranker.probs(self._inputs(context, offers))

    def recommend(
        self, context: Any, k: int | None = None, offers: Offers | None = None
    ) -> np.ndarray:
        """Return the (contexts, k) labels of each context's best actions, best first.

        By default ``k`` is 1, or the length of the lists that the policy was learned from. The
        other arguments are those of `scores`. Where fewer than ``k`` actions are on offer, the
        remaining places hold None.
        """
        k = self._length(k, len(self.actions))
        inputs = self._inputs(context, offers)
        best, missing = np.empty((len(inputs), k), np.intp), np.empty((len(inputs), k), bool)
        for block in blocks(len(inputs), len(self.actions)):
            scores = self.ranker.scores(inputs[block])
            best[block] = top(scores, k)
            missing[block] = np.isneginf(np.take_along_axis(scores, best[block], axis=1))
        return _with_gaps(self.actions.to_numpy()[best], missing)

    def on(self, context: Any, candidates: Actions | None = None) -> Table:
        """Return `probs` as a function that computes a block of these contexts at a time.

        Args:
            context: A DataFrame, or a (contexts, columns) array.
            candidates: Each context's offer, as (contexts, m) indices into `actions`, padded
                with -1.
        """
        inputs, ranker = self.schema.inputs(as_pandas(context), candidates), self.ranker
        return lambda contexts: ranker.probs(inputs[contexts])

    def _length(self, k: Any, most: int) -> int:
        if k is None:
            return min(self.schema.slots, most)
        return int(Setting("k", Annotated[int, Interval(ge=1, le=most)], 1).read(k))

    def _inputs(self, context: Any, offers: Offers | None) -> Inputs:
        return self.schema.inputs(as_pandas(context), self.schema.candidates(offers))

    def files(self) -> dict[str, bytes]:
        """Return the content of each file of the policy's folder, by name."""
        writer, schema = Writer(), self.schema
        scorer = writer.describe(self.ranker.scorer)
        arrays = {"action_features": self.space.action_features, "history": self.space.history}
        arrays |= writer.arrays
        if self.training_rows is not None:
            arrays["training_rows"] = self.training_rows
        graph = self.space.graph if writer.needs_graph else None
        if graph is not None:
            arrays |= {f"edges.{name}": each.edges for name, each in graph.relations.items()}
        weights = save({name: np.array(array, order="C") for name, array in arrays.items()})
        description = {
            "format": FORMAT,
            "about": self.about,
            "scorer": scorer,
            "tau": self.ranker.tau,
            "epsilon": self.ranker.epsilon,
            "actions": schema.actions.tolist(),
            "columns": [asdict(column) for column in schema.encoder.columns],
            "user_column": schema.user_column,
            "users": schema.users.tolist(),
            "graph": graph
            and {
                "sizes": {kind: int(size) for kind, size in graph.sizes.items()},
                "relations": {name: each[:2] for name, each in graph.relations.items()},
                "patterns": graph.patterns,
            },
        }
        if isinstance(schema, PairSchema):
            description["candidates"] = {
                "columns": [asdict(column) for column in schema.candidate.encoder.columns],
                "decision_column": schema.decision_column,
                "item_column": schema.item_column,
            }
        plain = json.loads(json.dumps(description, default=str))
        plain["sha256"] = _digests(plain, weights)
        return {WEIGHTS: weights, DESCRIPTION: json.dumps(plain, indent=1).encode()}


@dataclass(frozen=True, eq=False, repr=False)
class CandidateRanker(TrainedPolicy):
    """This trained policy ranks candidates by their features, even ones that it has never seen.

    Its methods take a DataFrame with a row for each candidate, in any order, and with the columns
    of the training log: the decision, the item, the context and the candidates' features. Without
    the decision's column, all the rows are one decision. Its `actions` are the items that recurred
    in training, which have effects of their own.
    """

    schema: PairSchema

    def __repr__(self) -> str:
        return f"TrainedPolicy({self.about.get('learner')}, for candidates)"

    def scores(self, context: Any, offers: Offers | None = None) -> np.ndarray:
        """Return a score for each row of a frame of candidates, where higher is better."""
        contexts, sets = self._decisions(context, offers)
        return sets.in_source_order(self.schema.by_candidate(self.ranker.scores, contexts, sets))

    def probs(self, context: Any, offers: Offers | None = None) -> np.ndarray:
        """Return each row's probability of being chosen. They sum to 1 within each decision."""
        contexts, sets = self._decisions(context, offers)
        probs = self.schema.by_candidate(self.ranker.probs, contexts, sets)
        return sets.in_source_order(sets.normalised(probs))

    def recommend(
        self, context: Any, k: int | None = None, offers: Offers | None = None
    ) -> np.ndarray:
        """Return the (decisions, k) labels of each decision's best candidates, best first.

        The decisions are in the order in which they first appear. Without a column of items, a
        candidate's label is its entry in the frame's index. See `TrainedPolicy.recommend` for k.
        """
        (contexts, sets), k = self._decisions(context, offers), self._length(k, MAX_ACTIONS)
        scores = self.schema.by_candidate(self.ranker.scores, contexts, sets)
        ranked, places = np.lexsort((-scores, sets.owner)), np.arange(k)
        missing = places >= sets.sizes[:, None]
        best = ranked[np.where(missing, 0, sets.starts[:-1, None] + places)]
        return _with_gaps(sets.labels.to_numpy()[sets.item[best]], missing)

    def _decisions(self, frame: Any, offers: Offers | None) -> tuple[pd.DataFrame, CandidateSets]:
        frame = as_pandas(frame)
        if offers is not None or not isinstance(frame, pd.DataFrame):
            raise InputError("this policy takes a DataFrame with a row for each candidate")
        return self.schema.decisions(frame)


def trained_policy(
    ranker: Ranker,
    schema: Schema,
    space: Space,
    about: Mapping[str, Any],
    training_rows: np.ndarray | None = None,
) -> TrainedPolicy:
    """Return the kind of `TrainedPolicy` that a schema calls for."""
    if isinstance(schema, PairSchema):
        return CandidateRanker(ranker, schema, space, about, training_rows)
    return TrainedPolicy(ranker, schema, space, about, training_rows)


def _with_gaps(labels: np.ndarray, missing: np.ndarray) -> np.ndarray:
    return np.where(missing, np.array(None), labels) if missing.any() else labels


def write_policy(folder: Path, files: Mapping[str, bytes]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot save a policy in {folder}: {error.strerror}") from None


def policy_folders(folder: str | Path) -> list[Path]:
    """List a policy's own folder, or those of all the policies in a run's."""
    path = Path(folder).expanduser()
    if (path / DESCRIPTION).exists():
        return [path]
    inside = path / "policies" if (path / "policies").is_dir() else path
    found = [*inside.glob(f"*/{DESCRIPTION}"), *inside.glob(f"*/*/{DESCRIPTION}")]
    if not found:
        raise InputError(
            f"{folder} is not a saved policy: it has no {DESCRIPTION}. "
            "`opebench learn --out DIR` saves them in DIR/policies"
        )
    return sorted(each.parent for each in found)


def load_policy(folder: str | Path) -> TrainedPolicy:
    """Read a policy that ``learn`` saved. No code is loaded, and the policy runs on the CPU.

    Args:
        folder: The policy's folder, such as ``runs/shop/policies/best``, or the folder of a run
            that saved only one.

    Returns:
        A `TrainedPolicy`, with the methods ``recommend``, ``probs`` and ``scores``.

    Raises:
        InputError: The folder holds no policy, several, or a damaged one.
    """
    require("safetensors", "a saved policy")
    path, *others = policy_folders(folder)
    if others:
        raise InputError(f"{folder} holds several policies. Name one: {listing([path, *others])}")
    try:
        return _read(path)
    except InputError as error:
        raise InputError(f"cannot load the policy {path}: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    except KeyError as error:
        raise InputError(f"the policy {path} is damaged: it lacks {error}") from None
    except (ValueError, TypeError, LookupError, RuntimeError, SafetensorError) as error:
        raise InputError(f"the policy {path} is damaged: {' '.join(str(error).split())}") from None


def _read(path: Path) -> TrainedPolicy:
    try:
        described = json.loads((path / DESCRIPTION).read_bytes())
    except ValueError as error:
        raise ValueError(f"{DESCRIPTION} is not JSON: {error}") from None
    if described["format"] not in (1, FORMAT):
        raise InputError(
            f"it has format {described['format']}, and this opebench reads up to {FORMAT}"
        )
    weights = (path / WEIGHTS).read_bytes()
    found = _digests(described, weights)
    for part in {**described["sha256"], **found}:
        if found.get(part) != described["sha256"].get(part):
            name = part if part == WEIGHTS else f"the entry {part!r} of {DESCRIPTION}"
            raise ValueError(f"{name} is not as it was saved")
    arrays = load(weights)
    encoder = Encoder(tuple(Column(**column) for column in described["columns"]))
    users = pd.Index(described["users"], dtype=str)
    schema = Schema(encoder, pd.Index(described["actions"]), described["user_column"], users)
    if graph := described.get("graph"):
        joins = graph["relations"].items()
        relations = {name: Relation(a, b, arrays[f"edges.{name}"]) for name, (a, b) in joins}
        graph = Graph(graph["sizes"], relations, graph["patterns"])
    space = Space(encoder.width, arrays["action_features"], arrays["history"], graph)
    if own := described.get("candidates"):
        features = Encoder(tuple(Column(**column) for column in own.pop("columns")))
        candidate = replace(schema, encoder=features)
        schema = PairSchema(encoder, schema.actions, None, users, candidate, **own)
        space = schema.pair_space()
    if described["format"] == 1:
        scorer = restore_format_1(described["networks"], arrays, space)
    else:
        scorer = restore(described["scorer"], arrays, space)
    ranker = Ranker(scorer, described["tau"], described["epsilon"])
    return trained_policy(ranker, schema, space, described["about"], arrays.get("training_rows"))


def _digests(description: Mapping[str, Any], weights: bytes) -> dict[str, str]:
    """Return a checksum for each part, so that damage is noticed and can be named."""
    parts = {key: json.dumps(value).encode() for key, value in description.items()}
    parts[WEIGHTS] = weights
    return {key: hashlib.sha256(x).hexdigest() for key, x in parts.items() if key != "sha256"}
