# shellcheck shell=bash
# Installers for .ci/run and the suites. Source this file. Each function does
# nothing when its work is done, and keeps standard output for the path that it
# returns:  bin=$(python_env peers tests/peers/requirements.txt)

set -euo pipefail
shopt -s inherit_errexit

export CACHE=${SPANSEAL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/spanseal}
mkdir -p "$CACHE"

# cached NAME KEY COMMAND...
# Prints a folder that COMMAND has filled; COMMAND runs inside it, once per KEY.
cached() {
    local name=$1 digest folder
    digest=$(sha256sum <<<"$2")
    folder=$CACHE/$name-${digest:0:12}
    shift 2
    (
        flock 9
        if [[ ! -e $folder/.complete ]]; then
            echo "preparing $name in $folder"
            rm -rf "$folder"
            mkdir "$folder"
            cd "$folder"
            "$@" 9>&-
            touch .complete
        fi
    ) 9>"$folder.lock" >&2
    echo "$folder"
}

# apt_install PACKAGE...
apt_install() {
    local package missing=() as_root=()
    for package; do
        if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
            missing+=("$package")
        fi
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -o DPkg::Lock::Timeout=300 --no-install-recommends "${missing[@]}" >&2
}

# conda_env NAME SPEC...
# Prints the bin folder of an environment with these conda-forge packages.
conda_env() {
    local name=$1 folder
    shift
    folder=$(cached "conda-$name" "$*" \
        micromamba create --yes --quiet --prefix ./env --override-channels -c conda-forge "$@")
    echo "$folder/env/bin"
}

# python_env NAME REQUIREMENTS_FILE
# Prints the bin folder of a virtual environment with these requirements.
python_env() {
    local requirements folder
    requirements=$(realpath "$2")
    folder=$(cached "python-$1" "$(python3 --version && cat "$requirements")" \
        _pip_install "$requirements")
    echo "$folder/bin"
}

# node_env NAME FOLDER
# Links FOLDER/node_modules to an installation of FOLDER/package-lock.json.
node_env() {
    local project folder
    project=$(realpath "$2")
    folder=$(cached "node-$1" "$(node --version && cat "$project"/package{,-lock}.json)" \
        _npm_install "$project")
    if [[ $(readlink "$project/node_modules") != "$folder/node_modules" ]]; then
        rm -rf "$project/node_modules"
        ln -s "$folder/node_modules" "$project/node_modules"
    fi
}

# go_program NAME FOLDER
# Prints the path of the program built from the Go module in FOLDER.
go_program() {
    local module folder
    module=$(realpath "$2")
    folder=$(cached "go-$1" "$(go version && cat "$module"/go.{mod,sum} "$module"/*.go)" \
        _go_build "$module" "$1")
    echo "$folder/$1"
}

_pip_install() {
    python3 -m venv .
    bin/pip install --quiet --requirement "$1"
}

_npm_install() {
    cp "$1"/package{,-lock}.json .
    npm ci --ignore-scripts --loglevel=error
}

_go_build() {
    go build -C "$1" -buildvcs=false -o "$PWD/$2" .
}
