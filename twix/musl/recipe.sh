# musl with its system calls sent to twix, and the C compiler that links against it.
upstream=https://musl.libc.org/releases/musl-1.2.3.tar.gz
debian=pool/main/m/musl/musl_1.2.3.orig.tar.gz
sha256=7d5b0b6062521e4627e099e4c9dc8248d32a30285e959b7eecaa780cf8cfd4a4

# A crash report follows frame pointers, also through the library.
./configure --prefix=/ --disable-shared --disable-wrapper CC=gcc CFLAGS=-fno-omit-frame-pointer
make -j"$JOBS"
make -j"$JOBS" install DESTDIR=staged
mv staged/include staged/lib "$OUT"

# Linux's own headers describe the system call interface, which is twix's too.
for folder in linux asm-generic mtd; do
    cp -RL "/usr/include/$folder" "$OUT/include"
done
asm=/usr/include/x86_64-linux-gnu/asm
[ -d "$asm" ] || asm=/usr/include/asm
cp -RL "$asm" "$OUT/include"

install -D -m 755 "$RECIPE/licorice-cc" "$OUT/bin/licorice-cc"
cp "$RECIPE/gcc.specs" "$OUT/lib"
