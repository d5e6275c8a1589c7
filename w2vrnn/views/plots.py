"""Pictures: a map of words, attention, and a training history. Needs the `plot` extra."""

import itertools
import unicodedata
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from w2vrnn.embeddings.loading import load_vectors
from w2vrnn.embeddings.settings import MAP_WORDS
from w2vrnn.embeddings.vectors import WordVectors, unit
from w2vrnn.errors import SettingsError, W2vrnnError, import_extra
from w2vrnn.progress import log
from w2vrnn.settings import OutputSettings, documented
from w2vrnn.storage import atomic, model_file, outputs
from w2vrnn.storage.paths import FilePath

if TYPE_CHECKING:
    from w2vrnn.seq2seq.model import Seq2seq

FORMATS = ("png", "svg", "pdf")
MOST_WORDS = 2000


def _figure(width: float, height: float, output: FilePath, model: object) -> Any:
    outputs.check_for_model([output], model)
    if Path(output).suffix[1:].lower() not in FORMATS:
        raise SettingsError(f"A plot's name must end in .png, .svg or .pdf, unlike {output}.")
    figure = import_extra("matplotlib.figure", "Plotting").Figure((width, height), dpi=130, layout="constrained")
    # Without a canvas, each label that is measured would keep a whole picture of its own.
    return import_extra("matplotlib.backends.backend_agg", "Plotting").FigureCanvasAgg(figure).figure


def _save(figure: Any, output: FilePath, overwrite: bool) -> None:
    """The picture grows to hold every label."""
    with atomic.replacing(output, overwrite) as temporary:
        figure.savefig(temporary, format=Path(output).suffix[1:].lower(), bbox_inches="tight")


def _label(word: str) -> str:
    """Control characters, which no font draws and SVG forbids, are shown as Python writes them."""
    return "".join(
        ascii(each)[1:-1] if unicodedata.category(each) in ("Cc", "Cs", "Cn") else each for each in str(word)
    )


def _fonts_for(text: str) -> list[str]:
    """Installed font families that between them have every character of `text`."""
    fonts = import_extra("matplotlib.font_manager", "Plotting")
    families, missing = ["DejaVu Sans"], set(map(ord, text))
    missing -= fonts.get_font(fonts.findfont(families[0])).get_charmap().keys()
    # The system's fonts are listed afresh, since Matplotlib's own list misses those installed after it.
    paths = sorted(
        fonts.findSystemFonts() if missing else [],
        key=lambda path: (not any(s in path for s in ("Gothic", "Sans", "malgun")), len(path), path),
    )
    for path in paths:
        try:
            font = fonts.get_font(path)
            if missing & font.get_charmap().keys():
                fonts.fontManager.addfont(path)
                families.append(font.family_name)
                missing -= font.get_charmap().keys()
        except (OSError, RuntimeError):  # not a font that Matplotlib can draw
            continue
        if not missing:
            break
    if missing:
        log.warning(
            "No installed font has %s. Install one, such as Noto Sans CJK or Nanum.",
            " ".join(map(chr, sorted(missing)[:5])),
        )
    return families


@documented(OutputSettings)
def plot_words(
    model: WordVectors | FilePath,
    output: FilePath,
    words: Sequence[str] = (),
    *,
    top: int = MAP_WORDS,
    overwrite: bool = OutputSettings.overwrite,
) -> None:
    """Maps `words`, or the `top` most frequent that are not punctuation, by their first two principal components."""
    figure = _figure(10, 8, output, model)
    vectors = model if isinstance(model, WordVectors) else load_vectors(model)
    vectors.verify("vectors", "ngram_vectors")
    unpunctuated = (word for word in vectors if any(unicodedata.category(each)[0] != "P" for each in word))
    words = list(words) or list(itertools.islice(unpunctuated, min(max(top, 0), len(vectors))))
    if not 2 <= len(words) <= MOST_WORDS or vectors.dim < 2:
        raise SettingsError(f"A map takes 2 to {MOST_WORDS:,} words, of at least two dimensions.")
    units = unit(np.array([vectors[word] for word in words]))
    left, strengths, _ = np.linalg.svd(units - units.mean(axis=0), full_matrices=False)
    points = left[:, :2] * strengths[:2]
    axes = figure.subplots()
    names = list(map(_label, words))
    families = _fonts_for("".join(names))
    axes.scatter(*points.T, s=10, color="tab:blue")
    axes.set(xticks=[], yticks=[], title="Word vectors, by their first two principal components")
    axes.margins(0.08)
    style = {
        "textcoords": "offset points",
        "fontfamily": families,
        "fontsize": 10,
        "parse_math": False,
        "usetex": False,
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.draw_without_rendering()
        figure.set_layout_engine("none")  # so that long labels widen the picture, and do not shrink the map
        _place_apart([axes.annotate(name, point, (3, 3), **style) for name, point in zip(names, points)])
        _save(figure, output, overwrite)


def _place_apart(labels: Sequence[Any]) -> None:
    """Moves each label to the corner of its point where it covers least of the earlier ones."""
    taken = np.zeros((0, 4))
    for label in labels:
        box, scale = label.get_window_extent(), label.figure.dpi / 72
        shifts = np.array([(x, y * box.height) for y in (0, -1.3, 0.8, -2.1) for x in (0, -box.width - 6 * scale)])
        boxes = box.extents + np.tile(shifts, 2)
        sides = np.minimum(boxes[:, None, 2:], taken[:, 2:]) - np.maximum(boxes[:, None, :2], taken[:, :2])
        best = np.maximum(sides, 0).prod(axis=2).sum(axis=1).argmin()
        label.xyann = tuple(3 + shifts[best] / scale)
        taken = np.vstack([taken, boxes[best]])


@documented(OutputSettings)
def plot_attention(
    model: "Seq2seq | FilePath", output: FilePath, text: str, *, overwrite: bool = OutputSettings.overwrite
) -> None:
    """Shows where in `text` the model looks as it writes each token of its translation."""
    from w2vrnn.seq2seq.model import Seq2seq, load_seq2seq

    figure = _figure(8, 5, output, model)
    source, target, weights = (model if isinstance(model, Seq2seq) else load_seq2seq(model)).attention(text)
    source, target = (list(map(_label, tokens)) for tokens in (source, target))
    widest_source, widest_target = (max(map(len, tokens)) / 8 for tokens in (source, target))  # in inches
    figure.set_size_inches(max(2.5 + widest_target + len(source) / 3, 6), max(1.5 + widest_source + len(target) / 3, 4))
    axes = figure.subplots()
    style = {"fontfamily": _fonts_for("".join(source + target)), "parse_math": False, "usetex": False}
    figure.colorbar(axes.imshow(weights, cmap="Blues", vmin=0, vmax=1), label="attention", shrink=0.7)
    has_words = any(len(token) > 1 for token in source[:-1])
    axes.set_xticks(range(len(source)), source, rotation=90 if has_words else 0, **style)
    axes.set_yticks(range(len(target)), target, **style)
    axes.set(xlabel="source", ylabel="translation")
    _save(figure, output, overwrite)


@documented(OutputSettings)
def plot_training(model: FilePath, output: FilePath, *, overwrite: bool = OutputSettings.overwrite) -> None:
    """Draws the losses in a model's or a checkpoint's history."""
    figure, file = _figure(7, 4.5, output, model), model_file.open_file(model)
    if not (history := file.metadata.get("history")):
        raise W2vrnnError(f"{model} has no training history.")
    axes = figure.subplots()
    with file.reading():
        for key, name in ("train_loss", "training"), ("valid_loss", "validation"):
            if key in history[0]:
                axes.plot([entry["epoch"] for entry in history], [entry[key] for entry in history], ".-", label=name)
    axes.set(xlabel="epoch", ylabel="loss (nats)")
    axes.grid(alpha=0.3)
    axes.legend()
    _save(figure, output, overwrite)
