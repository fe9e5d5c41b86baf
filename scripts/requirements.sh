# shellcheck shell=bash
# Sourced by the other scripts: finds the programs that they need, or installs Debian's packages of them.

readonly DEBIAN_JARS=/usr/share/java
readonly JDK_BIN=${JAVA_HOME:+$JAVA_HOME/bin/}
# shellcheck disable=SC2034 # for the scripts that source this
readonly TEST_NEEDS=(cc javac zookeeper curator kazoo kdc kadmin gssapi libclang postgres redis-server faketime flock setsid unshare timeout)
# What `scripts/test --quick` builds. It needs only Rust, on any system.
# shellcheck disable=SC2034 # for the scripts that source this
readonly QUICK_PACKAGES=(-p zklock-cron -p zklock-macros -p zklock-runtime -p zklock-tests --no-default-features)

say() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
}

die() {
    say "$@"
    exit 1
}

# Runs the tool, since macOS has a `java` that only says that there is none.
has_jdk_tool() {
    "$JDK_BIN$1" -version >/dev/null 2>&1
}

is_present() {
    case $1 in
        java | javac) has_jdk_tool "$1" ;;
        zookeeper)
            if [[ -n ${ZOOKEEPER_HOME:-} ]]; then
                compgen -G "$ZOOKEEPER_HOME/lib/zookeeper*.jar" >/dev/null ||
                    die "ZOOKEEPER_HOME has no lib/zookeeper*.jar: point it at an unpacked binary release, or unset it"
            else
                [[ -f $DEBIAN_JARS/zookeeper.jar && -f $DEBIAN_JARS/slf4j-simple.jar ]]
            fi
            ;;
        curator)
            if [[ -n ${CURATOR_HOME:-} ]]; then
                compgen -G "$CURATOR_HOME/curator-recipes*.jar" >/dev/null ||
                    die "CURATOR_HOME has no curator-recipes*.jar: point it at Curator's jars, or unset it"
            else
                [[ -f $DEBIAN_JARS/curator-recipes.jar ]]
            fi
            ;;
        kazoo) /usr/bin/python3 -c 'import kazoo' 2>/dev/null || python3 -c 'import kazoo' 2>/dev/null ;;
        postgres) compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || command -v initdb >/dev/null ;;
        cc | redis-server | faketime | flock | setsid | unshare | timeout) command -v "$1" >/dev/null ;;
        kdc) PATH=$PATH:/usr/sbin command -v krb5kdc >/dev/null ;;
        kadmin) PATH=$PATH:/usr/sbin command -v kadmin.local >/dev/null ;;
        gssapi) krb5-config --libs gssapi >/dev/null 2>&1 ;;
        libclang)
            [[ -n ${LIBCLANG_PATH:-} ]] || command -v clang >/dev/null ||
                compgen -G '/usr/lib/llvm-*/lib/libclang.so' >/dev/null
            ;;
    esac
}

debian_package() {
    case $1 in
        java) echo default-jre-headless ;;
        javac) echo default-jdk-headless ;;
        zookeeper) echo zookeeper ;;
        curator) echo libcurator-recipes-java ;;
        kazoo) echo python3-kazoo ;;
        postgres) echo postgresql ;;
        redis-server) echo redis-server ;;
        cc) echo build-essential ;;
        kdc) echo krb5-kdc ;;
        kadmin) echo krb5-admin-server ;;
        gssapi) echo libkrb5-dev ;;
        libclang) echo libclang-dev ;;
        faketime) echo faketime ;;
        flock | setsid | unshare) echo util-linux ;;
        timeout) echo coreutils ;;
    esac
}

manual_remedy() {
    case $1 in
        java) echo "Java 11 or later, on PATH or in JAVA_HOME" ;;
        javac) echo "a JDK, 11 or later, on PATH or in JAVA_HOME" ;;
        zookeeper) echo "a binary release of Apache ZooKeeper 3.8 or later, unpacked in ZOOKEEPER_HOME" ;;
        curator) echo "the jars of curator-client, curator-framework, curator-recipes 5.x and Guava, in CURATOR_HOME" ;;
        kazoo) echo "kazoo for python3: python3 -m pip install kazoo" ;;
        postgres) echo "PostgreSQL's initdb, postgres, createdb and pg_isready, on PATH" ;;
        redis-server) echo "Redis, with redis-server on PATH" ;;
        cc) echo "a C compiler, as cc" ;;
        kdc) echo "MIT Kerberos's krb5kdc and kdb5_util, on PATH" ;;
        kadmin) echo "MIT Kerberos's kadmin.local, on PATH" ;;
        gssapi) echo "MIT Kerberos's headers, with krb5-config on PATH" ;;
        libclang) echo "clang on PATH, or libclang in LIBCLANG_PATH" ;;
        faketime) echo "libfaketime, with faketime on PATH" ;;
        flock | setsid | unshare) echo "util-linux, with $1 on PATH" ;;
        timeout) echo "GNU coreutils 8.31 or later, with timeout and env on PATH" ;;
    esac
}

list_remedies() {
    local need
    say "please install:"
    for need in "$@"; do
        printf '  - %s (Debian: %s)\n' "$(manual_remedy "$need")" "$(debian_package "$need")" >&2
    done
    exit 1
}

# Runs apt-get as root, without questions.
system_apt() {
    local command=(env DEBIAN_FRONTEND=noninteractive apt-get "$@")
    ((EUID == 0)) || command=(sudo "${command[@]}")
    "${command[@]}" </dev/null >&2
}

update_package_lists() {
    # One unreachable source fails the update, though the others may have all that we need.
    system_apt update -qq || say "apt-get update failed; trying the lists at hand"
}

# Makes sure of `java`, or of any of TEST_NEEDS.
require() {
    local need missing=() packages=()
    if [[ -n $JDK_BIN && ! -x ${JDK_BIN}java ]]; then
        die "JAVA_HOME has no bin/java: point it at a JDK, or unset it"
    fi
    for need in "$@"; do
        if ! is_present "$need"; then
            missing+=("$need")
            packages+=("$(debian_package "$need")")
        fi
    done
    ((${#missing[@]})) || return 0

    command -v apt-get >/dev/null || list_remedies "${missing[@]}"
    if ((EUID == 0)); then
        say "installing with apt-get: ${packages[*]}"
    else
        command -v sudo >/dev/null || list_remedies "${missing[@]}"
        say "installing with sudo apt-get: ${packages[*]}"
    fi
    update_package_lists
    system_apt install -qq --yes --no-install-recommends "${packages[@]}" || list_remedies "${missing[@]}"
    for need in "${missing[@]}"; do
        is_present "$need" || list_remedies "$need"
    done
}
