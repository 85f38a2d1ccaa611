# shellcheck shell=bash
# Set-up that the scripts share. Everything goes into one cache folder, and none into the checkout.

CHECKOUT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${CONDORSSH_DEV:-${XDG_CACHE_HOME:-$HOME/.cache}/condorssh-dev}
UV=$CACHE/uv/bin/uv

fail() {
  echo "$*" >&2
  exit 1
}

# become_root ARGUMENTS...: says what the pool needs, and starts this script again under sudo.
become_root() {
  [ -n "${CONDORSSH_ANNOUNCED:-}" ] || cat >&2 <<TEXT
This starts a throw-away HTCondor pool on 127.0.0.1, which needs root. It installs:
  - with apt-get, where missing: python3-venv, debootstrap, bubblewrap, openssh-client, git, rsync${TEST_PACKAGES:+, $TEST_PACKAGES}
  - Debian images with HTCondor, Slurm and sshd in ${POOL_IMAGE:-/var/tmp/condor-pool-image}* (600 MB each)
  - Python packages in root's ~/.cache/condorssh-dev, and conda-forge packages in caches and /opt/condorssh-tools
It starts no system service, and the pool is gone afterwards.

TEXT
  [ "$(uname -s)" = Linux ] || fail "The pool needs Linux. \`scripts/test --unit\` works without it."
  [ "$(id -u)" != 0 ] || return 0
  hash sudo 2>/dev/null || fail "Run this as root. \`scripts/test --unit\` works without."
  exec sudo -H env CONDORSSH_ANNOUNCED=1 ${POOL_SUITE:+"POOL_SUITE=$POOL_SUITE"} ${POOL_SITE:+"POOL_SITE=$POOL_SITE"} \
    ${POOL_COREUTILS:+"POOL_COREUTILS=$POOL_COREUTILS"} "$0" "$@"
}

apt_install() {
  if [ "$(id -u)" != 0 ] || ! hash apt-get 2>/dev/null; then fail "Install $* first."; fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@" >/dev/null
}

prepare_pool() {
  "$CHECKOUT/tests/pool/pool" image || fail "\`scripts/test --unit\` works without the pool."
  hash git rsync 2>/dev/null || apt_install git rsync
}

# install_project NAME [REQUIREMENT...]: builds the wheel, and installs it as a user would.
install_project() {
  local environment=$CACHE/$1 wheels
  shift
  if [ ! -x "$UV" ]; then
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
    python3 -m venv --clear "$CACHE/uv"
    "$CACHE/uv/bin/pip" install --quiet uv
  fi
  [ -x "$environment/bin/python" ] || "$UV" venv --quiet --no-project --python "${PROJECT_PYTHON:->=3.11}" "$environment"
  wheels=$(mktemp -d)
  "$UV" build --quiet --wheel --python "$environment/bin/python" --out-dir "$wheels" "$CHECKOUT"
  "$UV" pip install --quiet --compile-bytecode --upgrade --python "$environment/bin/python" \
    --reinstall-package snakemake-executor-plugin-condorssh "$wheels"/*.whl "$@"
  rm -r "$wheels"
  export PATH=$environment/bin:$PATH
}
