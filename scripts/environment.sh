# Sourced by the other scripts: go to the project's root, and offer `install`.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
export ORT_DISABLE_TELEMETRY=1  # benchmarks import onnxruntime themselves

# install [EXTRAS]: make .venv if needed and install the project, again whenever pyproject.toml changes.
install() {
    local stamp=".venv/installed-${1:-base}"
    [ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
    if ! cmp -s pyproject.toml "$stamp"; then
        echo "Installing into .venv ..." >&2
        .venv/bin/python -m pip install --quiet --editable ".${1:+[$1]}"
        cp pyproject.toml "$stamp"
    fi
    .venv/bin/python -m compileall -q compare_tensors resize_impl  # as pip does for an install that is not editable
    PATH="$PWD/.venv/bin:$PATH"
}

EVERYTHING=test,torch,cluster,peers,litert,mnn,ncnn,opencv,openvino,tract
