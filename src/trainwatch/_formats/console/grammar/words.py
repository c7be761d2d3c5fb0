"""Judges the words around a number: which split they name, and whether they name a result."""

from __future__ import annotations

import re
from functools import lru_cache

from trainwatch._formats.console.grammar.layout import MetricConfidence, Split
from trainwatch._model import metrics

_VALIDATING = "|".join(sorted(metrics.EVALUATION_WORDS - {"test"}))
SPLIT_WORD = re.compile(
    rf"(?i)(?<![\w/.\\-])(?:(train(?:ing|ed(?= with))?|trn)|(test(?:ing|ed(?= with))?)"
    rf"|{_VALIDATING}|vali|sanity|(?:valid|evalu)at(?:e|ing|ed(?= with)))"
    r"(?:[ _]?set|-log)?(?![\w/\\]|[.-]\w)"
)
# In `[TRAIN] Eval metrics`, it is the tag that names the data.
_EVALUATION_OF_DATA = re.compile(
    r"(?i)\b(test)(?:[ -](?:set|data|dataset|split))? evaluation\b"
    r"|(?<=\[)(train|test)\] eval(?:uation)? metrics\b"
)
# A line that opens so is about a point, and is none itself.
REMARK = re.compile(
    r"(?i)(?<![a-z_/])(best|better|sav(e|ed|ing)|improv\w+|resum\w+|restor\w+|load(ed|ing)|checkpoint"
    r"|m(ax|in)(imum)?|lowest|highest|(de|in)creased|reduc(ed|ing)|previous|early.?stop\w*"
    r"|namespace|config\w*|args|arguments|options|hyper.?param\w*|latency)(?![a-z_/])"
    r"|Warning:|保存|最佳|mejor|melhor|meilleur|najlepsz|лучш"
)
MEAN_WORDS = frozenset(("avg", "average", "mean"))
FLAG = re.compile(r"[:=] ?(?:True|False|None)\b")
_SETTING = re.compile(
    r"(?i)(?<![a-z])(weights?|coef+|lambda|thres(h|hold)?|interval|freq|every|smoothing|factor"
    r"|patience|type|num|max|min|best|eps|delta|alpha|target|tol|decay|clip|dropout|momentum"
    r"|size|rate|ratio|gamma|(?<!f[-_])beta\d?|seed|use|prev|split|frac|fraction|percent)(?![a-z])"
)
_NO_SETTING = re.compile(
    r"(?i)(err(?:or)?|acc(?:uracy)?|dice|jaccard|iou|success|win).(?:rate|coef+)"
)
# Elsewhere these words prove nothing, but beside a counter they are results.
_RESULT = re.compile(
    r"(?i)(?<![a-z])(rew|rewards|returns?|prec|elbo|l1|l2|objective|fitness|(?-i:EpRet)"
    r"|[cdg]iou|mean.?iu|nmi|hd95|eer|cider|pesq|stoi|rank-?\d{1,2}(?!\d)"
    r"|b?ce|cross.?entropy|dsc|kld|sensitivity|specificity)(?![a-z])|[a-z]@\d"
    r"|loss|^((train|avg|average|mean|test|val)_)?cost$"
)
_IN_OTHER_LANGUAGES = {
    "train": "训练|訓練|훈련|학습(?!률)|entrenamiento|treino|treinamento|entraînement|eğitim"
    "|(?:на )?обучени[ие]",
    "val": "验证|驗證|検証|검증|评估|validación|validação|evaluación|avaliação|validierungs?"
    "|doğrulama|(?:на )?валидаци[ия]",
    "test": "测试|測試|테스트",
    "loss": "损失|損失|손실|pérdida|\\bperda|\\bperte|verlust|потер[ия]",
    "accuracy": "准确|準確|正确|正確|正解|精度|정확도|precisión|acurácia"
    "|genauigkeit|doğruluk|точность",
    "error": "误差|错误率",
    "reward": "奖励|報酬|보상|recompensa|récompense|belohnung",
    "avg": "平均",
    "lr": "学习率|學習率|学習率|학습률",
    "best": "最佳|最好|最优|最高|\\bmejor\\b|\\bmelhor\\b|meilleure?|najlepsz\\w+|лучш\\w+",
    "": "当前|整体|上的|的|为",
}
_TRANSLATIONS = [
    (re.compile(f"(?i)(?:{foreign})[集率值度]?"), f" {english} ")
    for english, foreign in _IN_OTHER_LANGUAGES.items()
]
_FOREIGN = re.compile(
    r"(?i)[^\x00-\x7f\u2000-\u2bff]|entrenamiento|trein[oa]|\bper(?:da|te)\b|verlust|genauigkeit"
    r"|mejor|melhor|meilleur|najlepsz"
)
_NO_WORD = re.compile(r"[\W\d_]+")
_TIMING = re.compile(r"(?i)time|sec|/s\b|tps|wps|fps|ips|mem|data|cost|took|eta|%")


def in_english(name: str) -> str:
    """Translates the common words of other languages in a metric's name."""
    if not _FOREIGN.search(name):
        return name
    for foreign, english in _TRANSLATIONS:
        name = foreign.sub(english, name)
    return " ".join(name.split())


def wording_of(text: str) -> str:
    """Returns only the words of a text, which are the same whatever its numbers are."""
    return _NO_WORD.sub(" ", text)


def names_a_setting(text: str) -> bool:
    """Whether some text has a word such as `weight` or `threshold`, or speaks of a time."""
    return bool(_SETTING.search(text)) or "time" in text.lower()


def split_of(found: re.Match[str]) -> Split:
    """Returns the split that a match of `SPLIT_WORD` names."""
    if found[1]:
        return Split.TRAINING
    return Split.TEST if found[2] else Split.VALIDATION


@lru_cache(maxsize=4096)
def last_split(text: str) -> Split:
    """Returns the last split that the text names. `Test set evaluation` is a test."""
    splits = list(SPLIT_WORD.finditer(_EVALUATION_OF_DATA.sub(r"\1\2", in_english(text))))
    return split_of(splits[-1]) if splits else Split.UNSAID


def own_split(name: str) -> Split:
    """Returns the split that a metric's own name gives, as `val_loss` does."""
    if metrics.is_evaluation(name):
        return Split.TEST if "test" in name.lower() else Split.VALIDATION
    return Split.TRAINING if re.match(r"(?i)(.*[_/])?train(ing)?([_/-]|$)", name) else Split.UNSAID


@lru_cache(maxsize=4096)
def confidence_of(name: str) -> MetricConfidence:
    """Judges how surely a name is that of a result, and not of a setting or a time."""
    name = _NO_SETTING.sub(r"\1", name)
    kind = metrics.kind(name)
    if _SETTING.search(name):
        return MetricConfidence.NONE
    if kind <= metrics.Kind.EVAL_LOSS:
        return MetricConfidence.LOSS
    if kind == metrics.Kind.TASK:
        return MetricConfidence.SCORE
    if kind != metrics.Kind.OTHER or "scale" in name.lower():
        return MetricConfidence.NONE
    if _RESULT.search(name):
        return MetricConfidence.SCORE
    return MetricConfidence.NONE if _TIMING.search(name) else MetricConfidence.MAYBE


def name_in_split(name: str, split: Split) -> str:
    """Prefixes a name with its evaluation split, unless it has one or is a learning rate."""
    is_rate = metrics.kind(name) == metrics.Kind.LEARNING_RATE
    return name if is_rate or metrics.is_evaluation(name) else (split.value or "") + name
