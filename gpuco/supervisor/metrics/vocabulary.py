"""Says what kind of thing a printed name stands for, by its words."""

from __future__ import annotations

import functools
import re

RESULT = "result"  # such as a loss
RATE = "rate"  # a learning rate, which is a setting until it changes
SETTING = "setting"
BOOKKEEPING = "bookkeeping"  # a timing, a speed, a size, a count or an id
COUNTER = "counter"  # of epochs or steps, which shows that its line is from the job's loop
UNKNOWN = "unknown"

CACHED_NAMES = 2048


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


TRAINING = words("train training trn tr")
HELD_OUT = words("val vali valid validation test eval dev")
STATISTICS = words("avg average mean median min max std σ best final last total overall")
COUNTERS = words("epoch ep epo step iter iteration it itr batch update episode round fold trial")
# Before a name, these say that its number was not just measured, or not on the job's own model
UNMEASURED = words("previous prev goal expected required")
OTHERS = UNMEASURED | words("ema swa tta teacher baseline reference oracle chance target initial old")

_RESULTS = words("""
    loss losses acc accs accuracy accuracies err error ppl perplexity nll bpc bpb bpd elbo likelihood entropy kl kld
    f1 fscore auc auroc auprc aupr ap ar map precision prec recall sensitivity specificity mcc kappa ece top
    mse mae rmse mape smape nmse rmsle r2 corr correlation pearson pearsonr spearman spearmanr
    iou miou dice psnr ssim lpips fid bleu rouge meteor cider chrf wer cer em ndcg mrr hits
    reward rewards rew return returns regret success score scores metric objective fitness
""")
# These make a setting of a result's name: `loss_weight`, `score_threshold`, `lambda_dice`
_FACTORS = words("""
    weight weights weighting coef coeff coefficient lambda lam scale scaler scaling factor multiplier mult thr thresh
    threshold thresholds tol tolerance margin patience smoothing decay clip clipping gamma alpha beta eps epsilon
    temperature temp tau momentum every freq frequency interval period limit type mode fn func
""")
_SETTINGS = _FACTORS | words("""
    dropout drop wd mom betas warmup warm seed prob probability sigma init initializer dim dims hidden layers heads
    channels features kernel stride padding depth width height resolution size sizes bs bsz batchsize workers threads
    gpus devices nodes version epochs iters patch vocab rank amp fp bf augment aug mixup cutmix portion split
""")
_TIMES = words("""
    time times timer timing runtime elapsed eta duration took taken wall latency sec secs second seconds ms minutes
    mins hours speed throughput fps sps wps ups tps ips mem memory mb gb mib gib kb bytes flops flos gflops tflops mfu
""")
_BOOKS = _TIMES | words("""
    cpu gpu cuda vram ram rss data dataloading loading dt util utilization params param parameters num number count
    cnt n len length shape id idx index pid port line code exitcode timestamp date device node process proc
    steps iterations batches updates episodes timesteps tokens samples examples images instances frames frame support
    wpb macs million progress percent used free allocated reserved remaining
""")
_LEADING_SETTINGS = words("lambda lam weight coef w use num n save print")
_FRACTIONS = words("frac fraction")  # `clip_frac` is measured

_WORD = re.compile(r"(?i:m?IoU|mAP|[fr][12](?!\d))|[A-Z]+(?![a-z]{2})|[A-Z]?[a-z]+|[^\W\d_]+")
_JOINED_RESULT = re.compile(r"loss|accuracy|^(?:val|test|train|m)acc$|^rouge|^bleu")
_RATE = re.compile(r"(?:^| )(?:lrs?|lr[a-z]|learning rate|learningrate)(?: |$)")


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def is_result_word(word: str) -> bool:
    return word in _RESULTS or bool(_JOINED_RESULT.search(word))


@functools.lru_cache(maxsize=CACHED_NAMES)
def kind_of(name: str, is_whole: bool = False) -> str:
    """Return the kind of a name. That depends on whether its number is whole: `acc_step=0.9` and `best_acc_step=90`."""
    parts = words_of(name)
    at = max((at for at, word in enumerate(parts) if is_result_word(word)), default=None)
    if at is not None:
        return _kind_of_result(parts[:at], parts[at], parts[at + 1 :], is_whole)
    if _RATE.search(" ".join(parts)):
        return RATE if _SETTINGS.isdisjoint(parts) and _BOOKS.isdisjoint(parts) else SETTING
    if parts and parts[-1] in COUNTERS and _SETTINGS.isdisjoint(parts) and _TIMES.isdisjoint(parts):
        return COUNTER if is_whole or len(parts) == 1 or parts[-1] != "step" else UNKNOWN
    if not _TIMES.isdisjoint(parts) or "per" in parts:
        return BOOKKEEPING
    if name.isupper() and name.count("_") > 1:  # a variable of the environment, or a constant
        return SETTING
    if not _SETTINGS.isdisjoint(parts) and (_FRACTIONS.isdisjoint(parts) or "clip" not in parts):
        return SETTING
    if parts[:1] in (["max"], ["min"]) or parts[-1:] in (["max"], ["min"]):
        return SETTING if len(parts) > 1 else BOOKKEEPING
    return UNKNOWN if parts and _BOOKS.isdisjoint(parts) else BOOKKEEPING


def _kind_of_result(before: list[str], word: str, after: list[str], is_whole: bool) -> str:
    """Return the kind of a name that has a result's word, and so is a result unless the other words say not."""
    if not _FACTORS.isdisjoint(after) or (before and before[0] in _LEADING_SETTINGS):
        return SETTING
    if not _TIMES.isdisjoint(after):
        return BOOKKEEPING
    if is_whole:
        others = {*before, *after}
        if word in ("error", "err", "top", "map", "return", "precision") or "grad" in before or others & _SETTINGS:
            return SETTING
        if others & _BOOKS or COUNTERS.intersection(after):
            return BOOKKEEPING
    return SETTING if word == "top" and after[:1] in (["p"], ["k"]) else RESULT


def split_in(name: str) -> str | None:
    """Return the word of the name that says which data it was measured on."""
    return next((word for word in words_of(name) if word in HELD_OUT or word in TRAINING), None)
