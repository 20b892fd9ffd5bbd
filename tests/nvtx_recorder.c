// An NVTX injection library, as a profiler would be: it prints each range as it opens and closes.
#include <stdint.h>
#include <stdio.h>
#include <string.h>

struct Event {
  uint16_t version, size;
  uint32_t category;
  int32_t color_type;
  uint32_t color;
  int32_t payload_type, reserved;
  int64_t payload;
  int32_t message_type;
  const char* message;  // a registered string's handle is its text here, and so is a domain's
};

static int push(const char* domain, const struct Event* event) {
  return dprintf(1, "push %s %s %ld\n", domain, event->message, event->payload_type ? event->payload : -1);
}
static int pop(const char* domain) { return dprintf(1, "pop %s\n", domain); }
static char* register_string(const char* domain, const char* text) { return strdup(text); }

struct Callbacks {
  size_t size;
  int (*module_table)(int module, void**** slots, unsigned* count);
};

int InitializeInjectionNvtx2(const struct Callbacks* (*export_table)(uint32_t)) {
  void*** slots;
  unsigned count;
  if (!export_table(1)->module_table(5, &slots, &count)) return 0;
  *slots[4] = push;
  *slots[5] = pop;
  *slots[10] = register_string;
  *slots[12] = strdup;
  return 1;
}
