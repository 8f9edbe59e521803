// A camera, an SLM and a shutter for the real C++ core. The camera copies what the SLM shows,
// and each exposure of a sequence triggers the SLM, as the cable on a rig does.
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

#include "DeviceBase.h"
#include "ModuleInterface.h"

namespace {
constexpr unsigned kWidth = 96, kHeight = 64, kPixels = kWidth * kHeight;
using Mirrors = std::vector<unsigned char>;
Mirrors pending(kPixels), shown(kPixels);
std::vector<Mirrors> sequence;
std::atomic<long> position{-1};
std::atomic<bool> light{false};

template <class Base>
struct Plain : Base {
  int Initialize() override { return DEVICE_OK; }
  int Shutdown() override { return DEVICE_OK; }
  bool Busy() override { return false; }
  void GetName(char* name) const override { std::strcpy(name, "Test"); }
};

struct Shutter : Plain<CShutterBase<Shutter>> {
  int SetOpen(bool open) override {
    light = open;
    if (const char* path = std::getenv("SHUTTER_LOG")) {
      const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
      std::FILE* log = std::fopen(path, "a");
      std::fprintf(log, "%f %s\n", now.count(), open ? "open" : "shut");
      std::fclose(log);
    }
    return DEVICE_OK;
  }
  int GetOpen(bool& open) override { open = light; return DEVICE_OK; }
  int Fire(double) override { return DEVICE_UNSUPPORTED_COMMAND; }
};

struct Crasher : Shutter {
  int Initialize() override { std::abort(); }
};

struct Slm : Plain<CSLMBase<Slm>> {
  int SetImage(unsigned char* p) override { pending.assign(p, p + kPixels); return DEVICE_OK; }
  int SetImage(unsigned int*) override { return DEVICE_UNSUPPORTED_COMMAND; }
  int DisplayImage() override { shown = pending; return DEVICE_OK; }
  int SetPixelsTo(unsigned char) override { return DEVICE_UNSUPPORTED_COMMAND; }
  int SetPixelsTo(unsigned char, unsigned char, unsigned char) override { return DEVICE_UNSUPPORTED_COMMAND; }
  int SetExposure(double) override { return DEVICE_OK; }
  double GetExposure() override { return 0; }
  unsigned GetWidth() override { return kWidth; }
  unsigned GetHeight() override { return kHeight; }
  unsigned GetNumberOfComponents() override { return 1; }
  unsigned GetBytesPerPixel() override { return 1; }
  int IsSLMSequenceable(bool& yes) const override { yes = true; return DEVICE_OK; }
  int GetSLMSequenceMaxLength(long& length) const override { length = 64; return DEVICE_OK; }
  int ClearSLMSequence() override { sequence.clear(); return DEVICE_OK; }
  int AddToSLMSequence(const unsigned char* const p) override { sequence.emplace_back(p, p + kPixels); return DEVICE_OK; }
  int AddToSLMSequence(const unsigned int* const) override { return DEVICE_UNSUPPORTED_COMMAND; }
  int SendSLMSequence() override { return DEVICE_OK; }
  int StartSLMSequence() override { position = 0; return DEVICE_OK; }
  int StopSLMSequence() override { position = -1; return DEVICE_OK; }
};

// It has no EM gain, no region and no binning.
struct Camera : Plain<CCameraBase<Camera>> {
  std::vector<uint16_t> image = std::vector<uint16_t>(kPixels);
  std::thread worker;
  std::atomic<bool> capturing{false};
  double exposureMs = 1;

  int SnapImage() override {
    const long at = position;
    const Mirrors& mirrors = at < 0 ? shown : sequence[at % sequence.size()];
    for (unsigned i = 0; i < kPixels; ++i) image[i] = 100 + (light ? 4 * mirrors[i] : 0);
    if (at >= 0) ++position;
    return DEVICE_OK;
  }
  int StartSequenceAcquisition(long count, double, bool) override {
    StopSequenceAcquisition();
    capturing = true;
    worker = std::thread([this, count] {
      for (long i = 0; i < count && capturing; ++i) {
        std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(exposureMs));
        SnapImage();
        if (GetCoreCallback()->InsertImage(this, GetImageBuffer(), kWidth, kHeight, 2) != DEVICE_OK) break;
      }
      capturing = false;
    });
    return DEVICE_OK;
  }
  int StartSequenceAcquisition(double) override { return DEVICE_UNSUPPORTED_COMMAND; }
  int StopSequenceAcquisition() override {
    capturing = false;
    if (worker.joinable()) worker.join();
    return DEVICE_OK;
  }
  int Shutdown() override { return StopSequenceAcquisition(); }
  // The core holds the adapter's one lock during this call, so the shutter is out of reach.
  bool IsCapturing() override {
    const char* path = std::getenv("FAULT_FILE");
    if (std::FILE* file = path ? std::fopen(path, "r") : nullptr) {
      const int fault = std::fgetc(file);
      std::fclose(file);
      if (fault == 's') std::raise(SIGSEGV);
      if (fault == 'h') std::this_thread::sleep_for(std::chrono::hours(1));
    }
    return capturing;
  }
  const unsigned char* GetImageBuffer() override { return reinterpret_cast<unsigned char*>(image.data()); }
  long GetImageBufferSize() const override { return 2 * kPixels; }
  unsigned GetImageWidth() const override { return kWidth; }
  unsigned GetImageHeight() const override { return kHeight; }
  unsigned GetImageBytesPerPixel() const override { return 2; }
  unsigned GetBitDepth() const override { return 16; }
  int GetBinning() const override { return 1; }
  int SetBinning(int) override { return DEVICE_UNSUPPORTED_COMMAND; }
  void SetExposure(double ms) override { exposureMs = ms; }
  double GetExposure() const override { return exposureMs; }
  int SetROI(unsigned, unsigned, unsigned, unsigned) override { return DEVICE_UNSUPPORTED_COMMAND; }
  int GetROI(unsigned&, unsigned&, unsigned&, unsigned&) override { return DEVICE_UNSUPPORTED_COMMAND; }
  int ClearROI() override { return DEVICE_OK; }
  int IsExposureSequenceable(bool& yes) const override { yes = false; return DEVICE_OK; }
};
}  // namespace

MODULE_API void InitializeModuleData() {
  RegisterDevice("Camera", MM::CameraDevice, "");
  RegisterDevice("Slm", MM::SLMDevice, "");
  RegisterDevice("Shutter", MM::ShutterDevice, "");
  RegisterDevice("Crasher", MM::ShutterDevice, "");
}

MODULE_API MM::Device* CreateDevice(const char* name) {
  const std::string wanted = name;
  if (wanted == "Camera") return new Camera;
  if (wanted == "Slm") return new Slm;
  if (wanted == "Crasher") return new Crasher;
  return new Shutter;
}

MODULE_API void DeleteDevice(MM::Device* device) { delete device; }
