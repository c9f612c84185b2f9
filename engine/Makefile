# Links the Rust library and the shim into the plugin, for the fio whose configured source is in
# FIO_SRC. scripts/build finds that source, and runs cargo first.
LIBRARY ?= ../target/release/libnvfio_engine.a
OUT ?= ../target/release/libnvfio.so
CFLAGS ?= -O2

# Of this make alone: two builds may run at once.
DRAFT := $(OUT).$(shell echo $$PPID)
FIO_VERSION = $(shell sed -n 's/^FIO_VERSION = //p' '$(FIO_SRC)/FIO-VERSION-FILE')
# Enum constants and fields that only later fios have, which the preprocessor cannot see.
FIO_FEATURES = $(foreach name, \
    SETS_ISSUE_TIME MULTI_RANGE_TRIM FINISH_ZONE GET_MAX_ACTIVE_ZONES FDP_FETCH_RUHS MOVE_ZONE_WP, \
    $(shell grep -qi $(name) '$(FIO_SRC)/ioengines.h' && echo -DHAVE_$(name)))

# Always relinked, since FIO_SRC may be another tree than last time. Renamed into place, and only
# if it differs, since a running fio or guest may be using the old file.
#   nodelete: fio closes the plugin while threads and exit handlers still run its code.
#   lazy:     a fio that lacks one of its functions must get as far as our refusal.
.PHONY: plugin
plugin:
	$(if $(FIO_SRC),,$(error FIO_SRC is not set: run scripts/build))
	$(CC) -std=gnu11 -Wall -Wextra -Werror $(CFLAGS) -fPIC -shared -D_GNU_SOURCE \
	    -DBUILT_FOR='"$(FIO_VERSION)"' $(FIO_FEATURES) \
	    -Iinclude -isystem '$(FIO_SRC)' -include config-host.h \
	    shim/*.c $(LIBRARY) $(LDLIBS) -lpthread -ldl -lm -o '$(DRAFT)' \
	    -Wl,--version-script=shim/exports.map,-Bsymbolic,--gc-sections,--strip-debug,-z,nodelete,-z,lazy
	if cmp -s '$(DRAFT)' '$(OUT)'; then rm '$(DRAFT)'; else mv '$(DRAFT)' '$(OUT)'; fi
