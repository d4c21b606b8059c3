# shellcheck shell=bash
# The pack: what scripts/gpu runs, built for a machine that has only a driver and as new a glibc.

pack="build-gpu-pack"
pack_limit_mib=56

# Of all that goes into a pack. It needs no Git, which the other machine may lack.
fingerprint() {
    {
        uname -m
        find CMakeLists.txt allocator bench cache cmake common examples frontends include model \
            monitor private tests -type f ! -path '*/__pycache__/*' ! -path '*/.*' ! -name '*.md' \
            \( ! -name '*.py' -o -path 'frontends/*' \) -print0 | LC_ALL=C sort -z | xargs -0 sha256sum
    } | sha256sum | cut -d' ' -f1
}

# make_pack BUILD FILE...: the files are named from within BUILD.
make_pack() {
    local build=$1 library size_mib
    shift
    rm -rf $pack
    mkdir -p $pack/{needed,cudart}
    (cd "$build" && cp -a --parents "$@" lib/libnettensors.so* "$OLDPWD/$pack")
    (cd "$build" && cp -rL --parents python/nettensors "$OLDPWD/$pack")
    find $pack -name __pycache__ -prune -exec rm -r {} +
    find $pack -type f -perm -u+x ! -name '*.py' -exec strip --strip-debug {} +

    # All that they load, but for glibc, which must match the other machine's loader.
    find $pack -type f -perm -u+x ! -name '*.py' -exec ldd {} + |
        awk '$2 == "=>" && $3 ~ /^\// { print $3 }' | sort -u |
        grep -vE '/lib(c|m|dl|rt|pthread|resolv|nettensors|bench_support)\.so' |
        while read -r library; do cp -L "$library" $pack/needed; done
    mv $pack/needed/libcudart.so* $pack/cudart

    size_mib=$(du -sm --apparent-size $pack | cut -f1)
    ((size_mib < pack_limit_mib)) || die "$pack has $size_mib MiB, and must stay under $pack_limit_mib"
    fingerprint >$pack/fingerprint # last, so that half a pack is a stale one
    say "Made $pack ($size_mib MiB)"
}

# open_pack SCRATCH: lets the pack's programs find their libraries. Only those that this machine
# lacks come from the pack, as an older one could break PyTorch.
open_pack() {
    local library known
    [[ -f $pack/fingerprint && $(<$pack/fingerprint) == "$(fingerprint)" ]] ||
        die "$pack was made from other sources, or for another processor: run scripts/gpu --pack
  again, or delete it to build here"
    known=$(ldconfig -p)
    mkdir "$1/lib"
    for library in "$PWD/$pack"/needed/*; do
        [[ $known == *$'\t'"${library##*/} "* ]] || ln -s "$library" "$1/lib"
    done
    export LD_LIBRARY_PATH=$PWD/$pack/lib:$PWD/$pack/testbin:$1/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}
