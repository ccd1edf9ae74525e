"""Tells source, configs, data, outputs and credentials apart by a file's name."""

from __future__ import annotations

COMPILED_ENDINGS = (".c", ".cc", ".cpp", ".h", ".hpp", ".cu", ".cuh")
SOURCE_ENDINGS = (
    *(".py", ".pyi", ".pyx", ".pxd", ".sh", ".bash", ".zsh", ".sbatch", ".slurm", ".smk", ".jl", ".R", ".r", ".lua"),
    *(".m", ".pl", ".pm", ".rb", ".js", ".mjs", ".cjs", ".ts", *COMPILED_ENDINGS),
    *("Makefile", "Snakefile", ".mk", ".jinja", ".jinja2", ".j2"),
)
CONFIG_ENDINGS = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".gin", ".jsonnet", ".json5", ".json")
# Weights, arrays, media, archives, databases and what compilers make. Libraries read most of these without Python.
DATA_ENDINGS = (
    *(".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".onnx", ".gguf", ".h5", ".hdf5", ".keras", ".pb", ".msgpack"),
    *(".npy", ".npz", ".pkl", ".pickle", ".joblib", ".mat", ".parquet", ".arrow", ".feather", ".tfrecord", ".nii"),
    *(".png", ".jpg", ".jpeg", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".svg", ".ico", ".pdf", ".ttf", ".woff2"),
    *(".wav", ".flac", ".mp3", ".ogg", ".mp4", ".avi", ".mov", ".mkv", ".webm", ".ply", ".obj", ".stl", ".dcm"),
    *(".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".whl", ".db", ".sqlite", ".sqlite3", ".mdb"),
    *(".so", ".o", ".a", ".pyc", ".log", ".out", ".err", ".pid", ".swp"),
)
OUTPUT_WORDS = {
    *("out", "output", "outputs", "result", "results", "metrics", "scores", "stats", "history", "log", "logs"),
    *("leaderboard", "summary", "predictions", "preds"),
}
OUTPUT_FOLDERS = {
    *("out", "output", "outputs", "run", "runs", "result", "results", "log", "logs", "lightning_logs", "multirun"),
    *("wandb", "mlruns", "checkpoint", "checkpoints", "ckpt", "ckpts", "build", "dist", "cache", "work_dirs"),
}
PACKAGE_FOLDERS = frozenset(("site-packages", "dist-packages", "node_modules"))
NEVER_CODE = PACKAGE_FOLDERS | {"__pycache__"}
ENVIRONMENT_SIGNS = frozenset(("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"))  # in a folder that is one, or a cache
CONFIG_SIGNS = ("conf", "cfg", "param", "setting", "recipe")  # in the name of a file or a folder
# The files that these modules write in compiled code, where the hook does not see it
NATIVE_WRITERS = {
    **dict.fromkeys(("polars", "duckdb", "pyarrow.csv"), (".csv", ".tsv", ".jsonl")),
    "tokenizers": ("tokenizer.json", "vocab.json", "vocab.txt", "merges.txt"),
    "sentencepiece": (".model", ".vocab"),
    **dict.fromkeys(("xgboost", "lightgbm", "catboost"), ("model.json", "model.txt")),
}
_TABLE_ENDINGS = (".json", ".jsonl", ".csv", ".tsv", ".txt", ".md")
_CREDENTIALS = {
    *(".env", ".envrc", ".netrc", "_netrc", ".pypirc", ".npmrc", ".pgpass", ".htpasswd", ".git-credentials", ".s3cfg"),
    *(".boto", ".dockercfg", ".comet.config", ".vault-token", "kaggle.json", "rclone.conf", "clearml.conf"),
    *("kubeconfig", "auth.json", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"),
}
_CREDENTIALS_ENDINGS = (".env", ".pem", ".key", ".p12", ".pfx", ".jks", ".keystore", ".ppk", ".token", ".tfvars")
_CREDENTIALS_WORDS = {"secret", "secrets", "credential", "credentials", "creds", "password", "passwords", "apikey"}
_CREDENTIALS_PLURALS = {"secrets", "credentials", "creds", "passwords", "keys"}
_CREDENTIALS_STEMS = {"token", "key", "keys"}
_ISSUERS = {"api", "access", "auth", "private", "hf", "huggingface", "wandb", "openai", "github", "slack", "gcp", "aws"}
_CREDENTIALS_FOLDERS = {".ssh", ".aws", ".gnupg", ".kube", ".docker", "secrets", ".secrets", "credentials"}


def is_source(path: str) -> bool:
    return path.endswith(SOURCE_ENDINGS)


def is_config(path: str) -> bool:
    is_prompt = path.endswith((".txt", ".md")) and "prompt" in _with_its_folder(path)
    return (is_prompt or path.endswith(CONFIG_ENDINGS)) and not is_output(path)


def is_code(path: str) -> bool:
    return is_source(path) or is_config(path)


def is_typed_by_people(path: str) -> bool:
    """Whether it is source or clearly a config. Most other JSON is written by programs."""
    if path.endswith(".json"):
        return any(sign in _with_its_folder(path) for sign in CONFIG_SIGNS)
    return is_code(path)


def is_data(path: str) -> bool:
    return path.lower().endswith(DATA_ENDINGS)


def is_of_a_package(path: str) -> bool:
    """Whether it has been installed into an environment."""
    return not PACKAGE_FOLDERS.isdisjoint(path.split("/")[:-1])


def is_output(path: str) -> bool:
    """Whether it is named as a table of results is. Any program may add to one, so it is always read as it is now."""
    if not path.endswith(_TABLE_ENDINGS):
        return False
    folder, _, name = path.rpartition("/")
    words = _words(name)
    return not (OUTPUT_WORDS.isdisjoint(words) or "conf" in name or "conf" in folder.rpartition("/")[2])


def is_credentials(path: str) -> bool:
    """Whether its name says that it holds keys or passwords."""
    folder, _, name = path.lower().rpartition("/")
    if name in _CREDENTIALS or name.startswith((".env.", ".env-", ".env_")) or name.endswith(_CREDENTIALS_ENDINGS):
        return True
    words = _words(name)
    if is_source(path):  # `secret_sharing.py` is code, and `secrets.py` or `api_keys.py` most likely is not
        others = set(words).difference(("my", "local"), _CREDENTIALS_WORDS, _CREDENTIALS_STEMS, _ISSUERS)
        return not others and (not _CREDENTIALS_WORDS.isdisjoint(words) or _names_an_issued_key(words))
    if folder.rpartition("/")[2] in _CREDENTIALS_FOLDERS or words[:2] == ["service", "account"] or words == ["token"]:
        return True
    if name.endswith((".yaml", ".yml")) and not _CREDENTIALS_PLURALS.intersection(words):
        words = words if words[-1:] and words[-1] in _CREDENTIALS_WORDS | _CREDENTIALS_STEMS else []  # a topic's config
    return not _CREDENTIALS_WORDS.isdisjoint(words) or _names_an_issued_key(words)


def holds_a_private_key(path: str, content: bytes) -> bool:
    return b"PRIVATE KEY-----" in content and not is_source(path)


def _names_an_issued_key(words: list[str]) -> bool:
    return not (_CREDENTIALS_STEMS.isdisjoint(words) or _ISSUERS.isdisjoint(words))


def _with_its_folder(path: str) -> str:
    return "/".join(path.split("/")[-2:]).lower()


def _words(name: str) -> list[str]:
    stem = name.lower().rpartition(".")[0] or name.lower()
    return stem.replace("_", " ").replace("-", " ").replace(".", " ").split()
