"""Finds what a line says besides its counters and values.

That is the prefix of a logger or a launcher, such as `[rank0]: 12:00:01 INFO`, and a job's notices
of its length, its pace and its end, such as `max_steps: 1000`, `eta: 0:10:00` or `Training
finished`.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from trainwatch._formats.console.grammar.layout import WHOLE, Field, Form, TimesAt, ValueAt, taken
from trainwatch._formats.console.grammar.words import SPLIT_WORD
from trainwatch._model.log import LastWord
from trainwatch._model.metrics import SPLIT_WORDS

_CLOCK = r"(?P<clock>\d\d?:\d\d:\d\d(?:\.\d+)?)(?:[,:]\d{3,6})?(?: ?[AP]M)?(?:Z|[-+]\d\d:?\d\d)?"
_DATE = (
    r"(?:\d{2,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d[-/]\d\d|[IWEF]\d{4}|\d{8}"
    r"|(?:[A-Z][a-z]{2},? +)?(?:[A-Z][a-z]{2} +\d\d?|\d\d? [A-Z][a-z]{2})(?:,? \d{4})?)"
)
_STAMP = re.compile(rf"(?<![\w:.])(?P<date>{_DATE}(?:[ T_-]|, | - ) *)?{_CLOCK}(?: \d{{4}}(?=\W))?")
_LEVEL = re.compile(r"\b(?:INFO|DEBUG|WARN(?:ING)?|NOTICE|CRITICAL|SUCCESS)\b|\[(?i:info)\]")
_RANK = re.compile(
    r"(?i)^ *(\d{1,4}): (?= *[^\d\s])|[\[( ](?:rank|default|gpu)[ :=]?(\d{1,5})[\])/:]"
)
_ORIGIN = re.compile(
    r"\([^()]{0,80}pid=\d+[^()]{0,60}\)"
    # The module, function and line, as loguru prints them.
    r"|(?<![^\s|])[\w.]{1,80}:[\w<>]{1,80}:\d+ - "
    # The thread's number, as glog and absl print it.
    r"|(?<=\.\d{6}) +\d+ (?=[\w.-]+:\d+\])"
    r"|[\w./\\-]{0,200}\.(?:py|cpp|cc|log)\b(?:[:\[( ,]{1,3}(?i:line)?[: ]?\d+(?::\w+)?[\])]?)?"
    r"|[\[(](?i:line)[: ]+\d+[\])]|\((?!(?i:epoch|step|iter|loss))[a-z_]+:\d+\)"
)
_HOST = re.compile(
    r"[a-z][a-z\d.-]{0,60}[\d-][a-z\d.-]{0,60}: (?! *-?\d*\.\d| *\d+(?:e-\d+)?%?$)"
    r"|\[[\w.-]{1,60}:\d+/\d+\]|\w+(?:\.\w+)+ - "
)
_SEPARATOR = re.compile(r"[\]:| ]*(?:- )?")
# The logger's name, just after its level.
_NAME = re.compile(r"[\]: |-]{0,5}(?:(?<=:)[\w.]+:(?! *[\d.-])|[\w.]+ +- +(?=\D))")
_SPLIT_TAG = re.compile(rf"\[({'|'.join(sorted(SPLIT_WORDS))})\]")
_SAYS_SOMETHING = re.compile(
    r"(?i)(?<![\w.-])(epoch|step|iter|loss|eta|time|elapsed)[^a-z_.]"
    r"|^(ep|itr|iteration|episode|batch|round)\d+:"
    r"|(reward|acc|accuracy|return|score)\w{0,20} ?[=:] ?-?\d+\.\d"
)
_LONGEST_PREFIX = 160


class Prefix(NamedTuple):
    """A line without its prefix, and where that prefix has a time and a rank."""

    # The line, with its prefix taken.
    message: str
    time_of_day: Field | None
    date: Field | None
    rank: Field | None


def split_prefix(text: str) -> Prefix:
    """Blanks out a line's time, level, logger, host, rank and source file."""
    rank = _RANK.search(text, 0, _LONGEST_PREFIX)
    stamp = _STAMP.search(text, 0, _LONGEST_PREFIX)
    if stamp and not stamp["date"] and _SAYS_SOMETHING.search(text, 0, stamp.start()):
        stamp = None  # as in `step 5, eta: 0:10:00`
    end = 0
    for found in (stamp, level := _LEVEL.search(text, 0, _LONGEST_PREFIX)):
        if found and _SAYS_SOMETHING.search(text, 0, found.start()):
            text = taken(text, *found.span())
        elif found:
            end = max(end, found.end())
    name = _NAME.match(text, end) if level and end == level.end() else None
    if name and not SPLIT_WORD.fullmatch(name[0].strip("]: |-")):
        end = name.end()
    if not end and (host := _HOST.match(text)) and not _SAYS_SOMETHING.search(host[0]):
        end = host.end()
    if end and (separator := _SEPARATOR.match(text, end)):
        end = separator.end()
    # fairseq's loggers are called `train` and `valid`, but so are scripts, whose metrics vary.
    tag = _SPLIT_TAG.search(text, 0, end)
    message = taken(text, 0, end)
    if tag and tag[1].startswith("valid"):
        message = message[: tag.start()] + tag[0] + message[tag.end() :]
    for found in (rank, *_ORIGIN.finditer(text, 0, _LONGEST_PREFIX + 100)):
        message = taken(message, *found.span()) if found else message
    return Prefix(
        message,
        Field(*stamp.span("clock")) if stamp else None,
        Field(*stamp.span("date")) if stamp and stamp["date"] else None,
        Field(*rank.span(rank.lastindex or 0)) if rank else None,
    )


_SETTING = rf"[\"']?(?: *[:=|] *| \.+ | )(?P<count>{WHOLE})(?![\d./-]\d|\d)"
# In `3 epochs = 375 steps`, the second number is what the first comes to.
_IN_STEPS = r" (?:steps|iter(?:ation)?s|updates)\b(?! ?[:=]| \d)"
_STEPS = r"(?:steps|iters?|iterations|updates?|(?<! )timesteps)"
# As in `Training ResNet18 on CIFAR for 50 epochs`, or `Starting training (50 epochs)`. With any
# other words, the sentence may be of one phase, or of one part of the model.
_WILL_TRAIN = (
    r"(?:^\W*(?:training|fine.?tuning)(?: (?-i:[A-Z]\w*[A-Z\d])\S*)?(?: on \S+)? for"
    r"|(?:start(?:ing)?|begin(?:ning)?) (?:training|fine.?tuning)(?: with| for| ?[-—:,(]))"
    r" ?(?:(?:a total of|up to) )?"
)
_TOTALS = (
    (
        "steps",
        r"(?<![\w.])(?:(?:max|total|num|train)(?:[_ -](?:train|training|optimization))?"
        rf"[_ -]{_STEPS}|max_step|training\.*, iters){_SETTING}",
    ),
    (
        "epochs",
        r"(?<![\w.])(?:(?:(?:max|total|num|n)[_ -](?:train_)?)?epochs"
        rf"|(?:max|total|num|n)_epoch|(?:max|total) epoch){_SETTING}(?!{_IN_STEPS})",
    ),
    ("steps", rf"\d epochs ?= ?(?P<count>{WHOLE}){_IN_STEPS}"),
    ("steps", rf"(?<![\w.])(?P<count>{WHOLE}) (?:max|total) {_STEPS}(?![ :=]+\d)"),
    ("steps", rf"total epochs: \d+; iters: (?P<count>{WHOLE})"),
    ("steps", rf"total number of (?:training|optimization) {_STEPS}{_SETTING}"),
    ("epochs", rf"^\W*(?:total )?number of (?:training )?epochs{_SETTING}"),
    ("epochs", rf"train(?:ing)? for (?P<count>{WHOLE}) epoch\(?s"),
    ("epochs", rf"{_WILL_TRAIN}(?P<count>{WHOLE}) epochs(?= *(?:$|[,.)|]))(?!.*\b(?:then|warm))"),
    ("steps", rf"train(?:ing)? for (?:a total of )?(?P<count>{WHOLE}) {_STEPS}"),
)
_TOTAL_PATTERNS = [(unit, re.compile(pattern, re.IGNORECASE)) for unit, pattern in _TOTALS]
_OF_SOMETHING_ELSE = re.compile(r"(?i)(warm.?up|decay|eval|val|number of|freeze|save)\W*$")
_HOW_MANY_WERE_DONE = re.compile(r"(?i)\d (?:\w+ )?completed\W*$")
# `Finished training epoch 3` ends one epoch, and `Training finished after 30 epochs` ends them all.
_NOT_ONE_EPOCH = r"(?!.*(?<!best )(?<!best_)(?<!at )epoch(?!s))"
_FINISH_IN_OTHER_LANGUAGES = (
    r"训练(任务|过程)?(已|已经|全部|圆满|成功)?(完成|结束|完毕)"
    r"|(学習|訓練)が?(完了|終了)|(학습|훈련)이? ?(완료|종료)"
    r"|entrenamiento (finalizado|completado|completo|terminado)|entra[iî]nement terminé"
    r"|trein(ament)?o (conclu[ií]do|finalizado|completo)|addestramento (completato|terminato)"
    r"|training (abgeschlossen|beendet)|(training|pelatihan) selesai|eğitim tamamlandı"
    r"|обучение (завершено|закончено|окончено)|trening zakończony|huấn luyện (hoàn tất|xong)"
)
_FINISH = re.compile(
    r"(?i)(?<!epoch )(?<!\d )\b(training|fine.?tuning|optimization)( process| run)? "
    rf"(is |has |was )?(been |successfully )?(complete|finish|done|ended|over\b){_NOT_ONE_EPOCH}"
    rf"|\b(finish(ed)?|done|completed|end of)( the| with)? training{_NOT_ONE_EPOCH}(?! (data|set))"
    # A model's name may stand between, as in `training ResNet18 finished`.
    r"|\btraining (of experiment|(?!epoch|batch|step|iter|fold|data|set)(?-i:[A-Z]\w*[A-Z\d]\w*)) "
    rf"(is )?(completed?|finished|done)\b{_NOT_ONE_EPOCH}"
    r"|\d epochs completed|\W training time \d+:|^\W*end training\W*$"
    rf"|训练(完成|结束)|^\W*({_FINISH_IN_OTHER_LANGUAGES})\W*$"
)
_EARLY_STOP = re.compile(
    r"(?i)(?<!no )(?<!not )(?<!with )(?<!using )(?<!use )(?<!enable )(?<!for )"
    # PPO ends one update early if its KL is too high.
    r"early.?stop(ping|ped)?(?!.*\b(max|target).kl\b)"
    r"(:? (is |was )?(triggered|at|on epoch|in epoch|after|activated|reached|due to"
    r"|because|since|stop training)\b|[.!]*\s*$|\.{3}|!)"
    r"|stop(ping|ped) (training )?(early|after +\d+ epochs)"
    r"|stop(ping)? (the )?training\W+(since|because|as) .{0,40}(not improve|no improve)"
    r"|terminating due to (a )?(lack of|no) improvement"
    r"|no improvement (since|for|in|after) .*(stopping|terminating)"
)
_ONE_EPOCH = re.compile(r"(?i)\bepoch\W{0,3}\d|\d ?(轮|个?epoch|에폭)|本轮")
_MAY_FINISH = re.compile(
    # After any tags, the word is the first or the second, as in `[train] Solving done`.
    r"(?i)^\W*(?:[a-z]\w*\]\W*)*(?!job )(?:\w+ )?(finished|done|completed?|total (\w+ )?time)\b"
    r"|^\W*training time \d+(?::| days?, )|^\W*(execution|running|overall) time\W+\d"
    r"|^\W*((the )?model (is |has been )?trained|train(ing)? (ends?|finish)|finish train)\W*$"
    r"|^\W*((final|trained) (model|weights) saved|saved (the )?final (model|weights))\b"
    r"|^\W*final (\w+[ _]){0,2}(loss|acc|accuracy|score)\W+\d"
    rf"|{_FINISH_IN_OTHER_LANGUAGES}"
)
_MAY_STOP_EARLY = re.compile(r"(?i)early.?stop")
_OF_A_PART = re.compile(
    r"(?i)\b(epoch|batch|step|iter(ation)?|episode|round|fold)\W{0,3}\d|\d ?(/|out of) ?\d|\d%"
    r"|counter|warm|load|sampl|eval|checkpoint|\b(val\w*|not( yet)?) (done|finish|complet)"
)
# With one of these anywhere in the line, the job has met trouble, or has more to do.
_IS_NO_END = re.compile(
    r"(?i)\bsig|interrupt|\bnan\b|diverg|limit|preempt|error|fail|abort|exit|status|time.?out"
    r"|memory|cancel|requeu|kill|\b(sav|evaluat|validat|load|start|runn|resum)ing\b(?! time)"
)
_RECAP = re.compile(r"(?i)best (iteration|epoch|step|round)( is| was)?:\s*$")
_DURATION = r"(?:\d+ days?, )?\d+:\d\d(?::\d\d)?|(?:[\d.]+ ?(?:d|h|m|s|min|sec)\b ?){1,3}"
_REMAINING = re.compile(rf"(?i)\b(?:eta|remaining(?: time)?|time left)[:= ] *({_DURATION})")
_ELAPSED = re.compile(rf"(?i)\b(?:elapsed(?:[ _]time)?|total[ _]time)[:= ] *({_DURATION})")
_STEP_TIME = re.compile(
    r"(?i)(iter|step|batch)_?(time|cost)|dt|step_avg|timing(_s)?/step|.*time_per_(iteration|step)"
    r"|(ms|s|sec)/(batch|step|it|iter)"
)
_STEP_RATE = re.compile(r"(?i)(it|iter|steps?)(/|_per_)s(ec|econd)?|ups|global_step/sec")


def find_totals(text: str) -> tuple[tuple[str, Field], ...]:
    """Finds the totals that a line announces, each under `steps` or `epochs`."""
    if _HOW_MANY_WERE_DONE.search(text):
        return ()
    return tuple(
        (unit, Field(*found.span("count")))
        for unit, pattern in _TOTAL_PATTERNS
        for found in pattern.finditer(text)
        if not _OF_SOMETHING_ELSE.search(text, max(found.start() - 12, 0), found.start())
    )


def find_ending(text: str) -> Form | None:
    """Returns the form of a line that announces the end of training, or None."""
    if _RECAP.search(text):
        return Form.RECAP
    if _EARLY_STOP.search(text):
        return Form.EARLY_STOP
    finish = _FINISH.search(text)
    return Form.FINISH if finish and not _ONE_EPOCH.search(text, 0, finish.start()) else None


def find_last_word(text: str) -> LastWord | None:
    """Returns the ending that a line may announce, in words that could also mean something else."""
    early = _MAY_STOP_EARLY.search(text)
    if not (found := early or _MAY_FINISH.search(text)):
        return None
    # A report after `Done.`, or a path after `saved to`, does not say what is done.
    is_of_the_model = "saved" in found[0].lower() and text.startswith(" to ", found.end())
    is_report = is_of_the_model or text.startswith((". ", "! "), found.end())
    end = found.end() if is_report and not early else len(text)
    if _OF_A_PART.search(text, 0, end) or _IS_NO_END.search(text):
        return None
    return LastWord.EARLY_STOP if early else LastWord.DONE


def find_times(
    text: str, values: Sequence[ValueAt], time_of_day: Field | None, date: Field | None
) -> TimesAt:
    """Finds the time of a step, the rate of steps, and the time elapsed and remaining."""
    remaining, elapsed = (pattern.search(text) for pattern in (_REMAINING, _ELAPSED))
    beside_data = any(value.name.lower() in ("data", "data_time") for value in values)
    seconds = (
        (value.mean or value.at)._replace(scale=1e-3 if _in_milliseconds(value) else 1.0)
        for value in values
        if _STEP_TIME.fullmatch(value.name)
        # A bare time may be that of a step, of all since the last line, or of all so far.
        or (value.name.lower() == "time" and (value.unit == "ms" or beside_data))
    )
    return TimesAt(
        time_of_day,
        next(seconds, None),
        next((value.at for value in values if _STEP_RATE.fullmatch(value.name)), None),
        Field(*elapsed.span(1)) if elapsed else None,
        Field(*remaining.span(1)) if remaining else None,
        date,
    )


def _in_milliseconds(value: ValueAt) -> bool:
    return value.unit == "ms" or value.name.startswith("ms/")
