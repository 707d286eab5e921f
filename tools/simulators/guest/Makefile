# Runs inside the root that has the compilers, in the guest's /rig. TARGET is x86 or arm64.
GUEST := $(abspath ..)
KERNEL := $(shell ls $(GUEST)/usr/lib/modules)
CROSS := $(if $(filter arm64,$(TARGET)),aarch64-linux-gnu-)
GOARCH := $(if $(filter arm64,$(TARGET)),arm64,amd64)
FLAGS := -O2 -g -Wall -Wextra -Werror

all: driver/softtrace.ko initramfs threads liba.so libb.so coroutines routines

driver/softtrace.ko: $(addprefix driver/,softtrace.h pmu.c intel_pt.c cs_etm.c)
	$(MAKE) -C /usr/src/linux-headers-$(KERNEL) M=$(CURDIR)/driver modules

# BusyBox, and the modules that it takes to mount the host's folders.
initramfs: init
	rm -rf ram && mkdir ram && cp init $(GUEST)/usr/bin/busybox ram
	modprobe -d $(GUEST) -S $(KERNEL) -D -a 9pnet_virtio 9p | awk '$$1 == "insmod" && !seen[$$2]++ { print $$2 }' | \
	  while read -r file; do name=$$(basename $$file .xz); xz -dc $$file >ram/$$name; echo $$name; done >ram/modules
	cd ram && find . | cpio --quiet -o -H newc >../$@

threads: programs/threads.cc
	$(CROSS)g++ $(FLAGS) -pthread -o $@ $<
lib%.so: programs/library.c
	$(CROSS)gcc $(FLAGS) -shared -fPIC -DVARIANT_$* -o $@ $<
coroutines: programs/coroutines.c
	$(CROSS)gcc $(FLAGS) -o $@ $<
routines: programs/routines.go
	HOME=/tmp GOROOT=/usr/lib/go GOARCH=$(GOARCH) go build -o $@ $<
