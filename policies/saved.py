"""A trained policy in a folder: ``policy.json`` describes it, and ``weights.safetensors`` holds its
arrays. Neither can carry code."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from annotated_types import Interval
lazy from safetensors import SafetensorError
lazy from safetensors.numpy import load, save

from opebench.core.actions import Actions
from opebench.core.blocks import Table, blocks
from opebench.core.errors import InputError
from opebench.core.settings import Setting
from opebench.datasets.graphs.graph import Graph, Relation
from opebench.models.features import Column, Encoder
from opebench.policies.devices import require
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

    def recommend(self, context: Any, k: int = 1, offers: Offers | None = None) -> np.ndarray:
        """Return the (contexts, k) labels of each context's best actions, best first.

        The other arguments are those of `scores`. Where fewer than ``k`` actions are on offer, the
        remaining places hold None.
        """
        k = Setting("k", Annotated[int, Interval(ge=1, le=len(self.actions))], 1).read(k)
        inputs = self._inputs(context, offers)
        best, missing = np.empty((len(inputs), k), np.intp), np.empty((len(inputs), k), bool)
        for block in blocks(len(inputs), len(self.actions)):
            scores = self.ranker.scores(inputs[block])
            best[block] = top(scores, k)
            missing[block] = np.isneginf(np.take_along_axis(scores, best[block], axis=1))
        labels = self.actions.to_numpy()[best]
        if missing.any():
            labels = labels.astype(object)
            labels[missing] = None
        return labels

    def on(self, context: Any, candidates: Actions | None = None) -> Table:
        """Return `probs` as a function that computes a block of these contexts at a time.

        Args:
            context: A DataFrame, or a (contexts, columns) array.
            candidates: Each context's offer, as (contexts, m) indices into `actions`, padded
                with -1.
        """
        inputs, ranker = self.schema.inputs(context, candidates), self.ranker
        return lambda contexts: ranker.probs(inputs[contexts])

    def _inputs(self, context: Any, offers: Offers | None) -> Inputs:
        return self.schema.inputs(context, self.schema.candidates(offers))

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
        plain = json.loads(json.dumps(description, default=str))
        plain["sha256"] = _digests(plain, weights)
        return {WEIGHTS: weights, DESCRIPTION: json.dumps(plain, indent=1).encode()}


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
    if described["format"] == 1:
        scorer = restore_format_1(described["networks"], arrays, space)
    else:
        scorer = restore(described["scorer"], arrays, space)
    ranker = Ranker(scorer, described["tau"], described["epsilon"])
    return TrainedPolicy(ranker, schema, space, described["about"], arrays.get("training_rows"))


def _digests(description: Mapping[str, Any], weights: bytes) -> dict[str, str]:
    """Return a checksum for each part, so that damage is noticed and can be named."""
    parts = {key: json.dumps(value).encode() for key, value in description.items()}
    parts[WEIGHTS] = weights
    return {key: hashlib.sha256(x).hexdigest() for key, x in parts.items() if key != "sha256"}
