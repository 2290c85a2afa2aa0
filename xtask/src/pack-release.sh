#!/bin/sh
# Usage: pack-release.sh BINARY VERSION FOLDER, in the repository. Makes the tarball and the .deb in FOLDER, which has CRATES.
set -eu
umask 022
binary=$1 version=$2 folder=$3
name=bpftrace-prof-$version-x86_64-linux
tree=$folder/$name
share=$tree/share
docs=$share/doc/bpftrace-prof

install -D --strip "$binary" "$tree/bin/bpftrace-prof"
install -D -m 644 -t "$share/bpftrace-prof" deploy/*.yml deploy/*.json deploy/*.service
install -D -m 644 -t "$docs" README.md LICENSE-* deploy/debian/copyright "$folder/CRATES"
cp -r docs examples "$docs"
mkdir -p "$share/man/man1" "$share/bash-completion/completions" "$share/zsh/vendor-completions" "$share/fish/vendor_completions.d"
"$binary" man "$share/man/man1"
gzip -9n "$share"/man/man1/*
"$binary" completions bash > "$share/bash-completion/completions/bpftrace-prof"
"$binary" completions zsh > "$share/zsh/vendor-completions/_bpftrace-prof"
"$binary" completions fish > "$share/fish/vendor_completions.d/bpftrace-prof.fish"
tar --create --gzip --owner=root:0 --group=root:0 --sort=name --file "$tree.tar.gz" --directory "$folder" "$name"

root=$folder/root
install -D -t "$root/DEBIAN" deploy/debian/postinst deploy/debian/prerm
mv "$tree" "$root/usr"
mkdir -p "$root/lib/systemd/system"
mv "$root"/usr/share/bpftrace-prof/*.service "$root/lib/systemd/system"
sed "s/@VERSION@/$version/; s/@SIZE@/$(du -sk "$root" | cut -f1)/" deploy/debian/control > "$root/DEBIAN/control"
dpkg-deb --root-owner-group --build "$root" "$folder/bpftrace-prof_${version}_amd64.deb" > /dev/null
rm -r "$root" "$folder/CRATES"
