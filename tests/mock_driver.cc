// NVIDIA's driver and NVML, as far as listing cards needs them. It cannot make a context.
//   MOCK_CARDS   "name,capability,MiB;..."
//   MOCK_CUDA    the driver's CUDA version, as 12090
//   MOCK_FAULT   "hang", "crash", "crash in nvml", or the status that cuInit returns

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { kMaxCards = 8, kNotInitialised = 3, kNoDevice = 100, kDriverMismatch = 803 };
enum { kCapabilityMajor = 75, kCapabilityMinor = 76 };

static struct {
  char name[64];
  int capability;
  size_t mebibytes;
} cards[kMaxCards];
static int visible[kMaxCards], visible_count;

static int has_fault(const char* fault) { return strcmp(getenv("MOCK_FAULT"), fault) == 0; }

extern "C" {

int cuInit(unsigned /*flags*/) {
  if (has_fault("hang")) pause();
  if (has_fault("crash")) raise(SIGSEGV);
  if (atoi(getenv("MOCK_FAULT"))) return atoi(getenv("MOCK_FAULT"));

  int count = 0;
  for (char* card = strtok(strdup(getenv("MOCK_CARDS")), ";"); card; card = strtok(nullptr, ";")) {
    sscanf(card, "%63[^,],%d,%zu", cards[count].name, &cards[count].capability,
           &cards[count].mebibytes);
    ++count;
  }
  // As in CUDA, the list ends at the first entry that names no card.
  const char* chosen = getenv("CUDA_VISIBLE_DEVICES");
  char* list = strdup(chosen ? chosen : "0,1,2,3,4,5,6,7");
  for (char* entry = strtok(list, ","); entry; entry = strtok(nullptr, ",")) {
    if (atoi(entry) < 0 || atoi(entry) >= count) break;
    visible[visible_count++] = atoi(entry);
  }
  return visible_count ? 0 : kNoDevice;
}

int cuDriverGetVersion(int* version) {
  *version = atoi(getenv("MOCK_CUDA"));
  return 0;
}

int cuGetErrorName(int status, const char** name) {
  *name = status == kDriverMismatch ? "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" : nullptr;
  return *name == nullptr;
}

int cuDeviceGetCount(int* count) {
  *count = visible_count;
  return visible_count ? 0 : kNotInitialised;
}

int cuDeviceGet(int* device, int index) {
  *device = visible[index];
  return 0;
}

int cuDeviceGetName(char* name, int length, int device) {
  snprintf(name, length, "%s", cards[device].name);
  return 0;
}

int cuDeviceTotalMem_v2(size_t* bytes, int device) {
  *bytes = cards[device].mebibytes << 20;
  return 0;
}

int cuDeviceGetPCIBusId(char* bus, int length, int device) {
  snprintf(bus, length, "%d", device);
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  const int capability = cards[device].capability;
  *value = attribute == kCapabilityMajor ? capability / 10 : capability % 10;
  return attribute != kCapabilityMajor && attribute != kCapabilityMinor;
}

int nvmlInit_v2() { return has_fault("crash in nvml") ? raise(SIGSEGV) : 0; }

int nvmlSystemGetDriverVersion(char* version, unsigned length) {
  snprintf(version, length, "575.57.08");
  return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* bus, size_t** handle) {
  *handle = &cards[atoi(bus)].mebibytes;
  return 0;
}

// Other processes hold 1,000 MiB of every card.
int nvmlDeviceGetMemoryInfo(const size_t* mebibytes, size_t* total_free_used) {
  total_free_used[1] = (*mebibytes - 1000) << 20;
  return 0;
}

}  // extern "C"
