# shellcheck shell=bash
# How ./run finds and installs what it needs. Packages go by their Debian names.

VENV=${XDG_CACHE_HOME:-$HOME/.cache}/triga/peer-venv
ONEDNN=${VENV%/*}/onednn

say() {
    echo "==> $*" >&2
}

fail() {
    echo "./run: $*" >&2
    exit 1
}

refuse() {
    echo "./run: $*" >&2
    exit 2
}

# Looks for what the package provides, so that it may have come from anywhere.
have() {
    case $1 in
    gcc) command -v "${CC:-cc}" ;;
    libc6-dev) echo '#include <stdio.h>' | "${CC:-cc}" -E - ;;
    libc6-dev-arm64-cross) echo '#include <stdio.h>' | aarch64-linux-gnu-gcc -E - ;;
    gcc-aarch64-linux-gnu) command -v aarch64-linux-gnu-gcc ;;
    qemu-user) command -v qemu-aarch64 ;;
    nvcc) command -v nvcc || test -x /usr/local/cuda/bin/nvcc ;;
    ninja-build) command -v ninja ;;
    libjansson-dev) pkg-config jansson ;;
    zlib1g-dev) pkg-config zlib ;;
    libcurl4-openssl-dev) pkg-config libcurl ;;
    libxxhash-dev) pkg-config libxxhash ;;
    libjpeg-dev | libpng-dev | libarchive-dev) pkg-config "${1%-dev}" ;;
    libutf8proc-dev) pkg-config libutf8proc ;;
    libpcre2-dev) pkg-config libpcre2-8 ;;
    libprotobuf-c-dev) pkg-config libprotobuf-c ;;
    protobuf-c-compiler) command -v protoc-c ;;
    libonnx-dev) echo '#if !__has_include(<onnx/onnx.proto>)
#error
#endif' | "${CC:-cc}" -E - ;;
    libcmocka-dev) pkg-config cmocka ;;
    libgloo-dev) echo '#include <gloo/config.h>' | "${CXX:-c++}" -x c++ -E - ;;
    libopenmpi-dev) pkg-config ompi-c ;;
    libmpich-dev) pkg-config mpich ;;
    openmpi-bin) command -v mpirun.openmpi ;;
    mpich) command -v mpirun.mpich ;;
    iproute2) command -v ip ;;
    groff-base) command -v groff ;;
    dpkg-dev) command -v dpkg-shlibdeps ;;
    fonts-dejavu-core) test -d /usr/share/fonts/truetype/dejavu ;;
    python3) python3 -c 'import unittest' ;;
    python3-venv) python3 -c 'import ensurepip' ;;
    python3-dev) python3 -c 'import sysconfig; open(sysconfig.get_path("include") + "/Python.h")' ;;
    dataset-fashion-mnist) test -d /usr/share/datasets/fashion-mnist ;;
    ca-certificates) ! uses_apt || test -s /etc/ssl/certs/ca-certificates.crt ;;
    *) command -v "$1" ;;
    esac >/dev/null 2>&1
}

have_gpu() {
    nvidia-smi --list-gpus >/dev/null 2>&1
}

# have_pytorch PYTHON, without the seconds that an import takes.
have_pytorch() {
    "$1" -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("torch"))' 2>/dev/null
}

uses_apt() {
    [[ -f /etc/debian_version ]] && command -v apt-get >/dev/null
}

apt_get() {
    local sudo=()
    ((EUID == 0)) || sudo=(sudo)
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o Dpkg::Use-Pty=0 \
        -o DPkg::Lock::Timeout=300 "$@" >/dev/null
}

# need PACKAGE... [--optional PACKAGE...]: installs the missing ones. The caller must cope without
# an optional one.
need() {
    local package required=() optional=() is_optional=false
    for package in "$@"; do
        if [[ $package == --optional ]]; then
            is_optional=true
        elif ! have "$package"; then
            if $is_optional; then optional+=("$package"); else required+=("$package"); fi
        fi
    done
    local missing=("${required[@]}" "${optional[@]}")
    ((${#missing[@]} > 0)) || return 0
    say "Missing: ${missing[*]}"

    local remedy=""
    if ! uses_apt; then
        remedy="those are Debian's names; install this system's equivalents"
    elif ((EUID != 0)) && ! { command -v sudo >/dev/null && sudo true; }; then
        remedy="as root, run: apt-get install ${missing[*]}"
    fi
    if [[ -n $remedy ]]; then
        ((${#required[@]} == 0)) || fail "$remedy"
        say "Going on without them"
        return 0
    fi

    say "Installing them with apt-get"
    apt_get update || say "apt-get update failed; trying with the package lists as they are"
    if ((${#required[@]} > 0)); then
        apt_get install -y --no-install-recommends "${required[@]}" ||
            fail "apt-get could not install ${required[*]}"
    fi
    if ((${#optional[@]} > 0)); then
        apt_get install -y --no-install-recommends "${optional[@]}" ||
            say "Going on without ${optional[*]}"
    fi
}

# unpack_arm64 FOLDER PACKAGE...: unpacks arm64 packages in FOLDER/root. apt keeps its state in
# FOLDER too, so this needs no privileges, and the machine's architectures stay as they are.
unpack_arm64() {
    local folder=$PWD/$1 archive
    shift
    [[ ! -d $folder/root ]] || return 0
    mkdir -p "$folder"/{lists/partial,cache,archives}
    : >"$folder/status"
    local options=(-o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o Acquire::Languages=none -o APT::Sandbox::User="$(id -un)"
        -o Dir::State::lists="$folder/lists" -o Dir::State::status="$folder/status"
        -o Dir::Cache="$folder/cache")
    local release
    release=$(sed -n 's/^UBUNTU_CODENAME=//p' /etc/os-release 2>/dev/null)
    if [[ -n $release ]]; then # Ubuntu keeps arm64 in an archive of its own
        echo "deb [signed-by=/usr/share/keyrings/ubuntu-archive-keyring.gpg]" \
            "http://ports.ubuntu.com/ubuntu-ports $release main universe" >"$folder/sources.list"
        options+=(-o Dir::Etc::sourcelist="$folder/sources.list" -o Dir::Etc::sourceparts=-)
    fi
    say "Fetching $* for arm64"
    (
        cd "$folder/archives" || exit
        apt-get "${options[@]}" update # a source without arm64 may fail, while another serves
        apt-get "${options[@]}" download "$@" || exit
        for archive in *.deb; do dpkg-deb --extract "$archive" unpacked || exit; done
        mv unpacked ../root
    ) >"$folder/apt.log" 2>&1 || return 1
    rm -rf "${folder:?}"/{lists,cache,archives}
}

pip_install() {
    "$VENV/bin/python" -m pip install --disable-pip-version-check "$@" >&2
}

have_python() {
    pip_install --no-index -r "$1" 2>/dev/null
}

make_venv() {
    "$VENV/bin/python" -m pip --version >/dev/null 2>&1 || python3 -m venv --clear "$VENV"
}

# need_python FILE: installs a file of requirements in the virtual environment.
need_python() {
    have_python "$1" && return
    say "Installing $1 in $VENV"
    make_venv
    pip_install --quiet -r "$1" || fail "pip could not install $1"
}

need_pytorch() {
    local file=scripts/requirements-peer.txt
    have_python $file && return
    make_venv
    "$VENV/bin/python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        fail "this PyTorch needs Python 3.11 or newer; with one, run: python3 -m venv --clear $VENV"
    say "Installing PyTorch in $VENV"
    local builds
    read -ra builds <<<"$(grep -E '^torch(vision)?==' $file | tr '\n' ' ')" # they must be of one kind
    have_gpu || pip_install --quiet --no-deps --retries 0 --timeout 10 \
        --index-url https://download.pytorch.org/whl/cpu "${builds[@]}" 2>/dev/null ||
        say "PyTorch's CPU index did not answer; the default index has a build of a few gigabytes"
    need_python $file
}

# Debian 12 has no oneDNN 3, so the tests take conda-forge's, if there is micromamba to fetch it.
want_onednn() {
    [[ ! -f $ONEDNN/include/dnnl.h ]] && have micromamba || return 0
    say "Installing oneDNN in $ONEDNN"
    micromamba create --quiet --yes --prefix "$ONEDNN" --override-channels --channel conda-forge \
        'onednn=3.13.*=threadpool*' >&2 || say "Going on without it"
}
