# shellcheck shell=bash
# What build-deb and build-rpm share. It reads their arguments, and sets:
#
#   agent, machine      the program, and its architecture as `uname -m` has it
#   version, output     the package's version and folder
#   packager, homepage  from PACKAGER and PROJECT_URL, or else from the last commit and the origin
#   work                a scratch folder
#
# Without --agent it builds the agent, linked to the system's C library so that names resolve
# through the host's own name service modules. Build on the oldest release that your nodes run.
# shellcheck disable=SC2034 # for the scripts that source this one
umask 022

here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
repo=$(dirname "$here")
name=node-readiness-agent

die() {
  echo "$0: $*" >&2
  exit 2
}

agent=
output=$repo/dist
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "$repo/Cargo.toml")
# Both formats sort 1.0.0~rc.1 before 1.0.0.
version=${version/-/\~}
while (($#)); do
  case $1 in
    --agent) agent=${2:?--agent needs a file} ;;
    --version) version=${2:?--version needs a value} ;;
    --output) output=${2:?--output needs a folder} ;;
    *) die "usage: [--agent FILE] [--version VERSION] [--output DIR]" ;;
  esac
  shift 2
done

# The checkout may be another user's, as it is under sudo.
ask_git() { git -c "safe.directory=$repo" -C "$repo" "$@" 2>/dev/null || true; }
packager=${PACKAGER:-$(ask_git log -1 --format='%cn <%ce>')}
packager=${packager:-$(id -un) <$(id -un)@$(uname -n)>}
# Without the user and password that a clone's address may have.
homepage=${PROJECT_URL:-$(ask_git remote get-url origin | sed -nE 's#\.git$##; s#^https://([^/]*@)?#https://#p')}

if [[ -z $agent ]]; then
  (cd "$repo" && cargo build --release --locked --bin "$name")
  agent=${CARGO_TARGET_DIR:-$repo/target}/release/$name
fi
case $(LC_ALL=C readelf --file-header "$agent") in
  *X86-64*) machine=x86_64 ;;
  *AArch64*) machine=aarch64 ;;
  *) machine=$(uname -m) ;;
esac

mkdir -p "$output"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Lays out under the folder $1 the files that both packages have.
install_files() {
  install -D -m 755 "$agent" "$1/usr/bin/$name"
  install -D -m 644 "$here/$name.service" "$1/usr/lib/systemd/system/$name.service"
  install -D -m 644 "$here/kubelet.conf" "$1/usr/lib/systemd/system/kubelet.service.d/10-node-readiness.conf"
  install -D -m 644 "$here/environment" "$1/etc/default/$name"
  install -d "$1/etc/node-readiness/probes.d"
  install -d -m 700 "$1/etc/node-readiness/secrets"
  local page
  for page in "$repo"/docs/*.md "$repo"/docs/*/*.md; do
    install -D -m 644 "$page" "$1/usr/share/doc/$name/${page#"$repo"/docs/}"
  done
  install -D -m 644 -t "$1/usr/share/doc/$name/examples" "$here/probes.yaml"
}
