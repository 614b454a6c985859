# Redis: the server, redis-cli and redis-benchmark.
debian=pool/main/r/redis/redis_7.0.15.orig.tar.gz
sha256=4b1dc4ee6d622a09fff9c6777191209750fb5e5a725ef78ea012d6eef4c22982

# A first build needs no list of what depends on which header, and making one takes seconds.
touch src/Makefile.dep
SOURCE_DATE_EPOCH=0 make -j"$JOBS" -C src CC="$CC" MALLOC=libc USE_SYSTEMD=no OPTIMIZATION=-O1 DEBUG= DEBUG_FLAGS= PYTHON= \
    redis-server redis-cli redis-benchmark
install -Ds -t "$OUT/root/usr/bin" src/redis-server src/redis-cli src/redis-benchmark
