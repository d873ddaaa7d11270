// A backend shaped like PyTorch's OpenReg: streams, events and counters exist only behind torch's generic API.
// Memory is the host's, and all work is done at once.
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/view_native.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include <chrono>

namespace {
using namespace c10;
constexpr auto TYPE = DeviceType::PrivateUse1;
constexpr DeviceIndex COUNT = 2;
thread_local DeviceIndex current = 0;
thread_local StreamId streams[COUNT] = {};
using Clock = std::chrono::steady_clock;

struct Guard : impl::DeviceGuardImplInterface {
  DeviceType type() const override { return TYPE; }
  DeviceIndex deviceCount() const noexcept override { return COUNT; }
  Device getDevice() const override { return {TYPE, current}; }
  void uncheckedSetDevice(Device device) const noexcept override { current = device.index(); }
  void setDevice(Device device) const override {
    TORCH_CHECK(device.index() < COUNT, "there is no such device");
    if (device.has_index()) current = device.index();
  }
  Device exchangeDevice(Device device) const override {
    Device before = getDevice();
    setDevice(device);
    return before;
  }
  Stream getStream(Device device) const override { return Stream(Stream::UNSAFE, device, streams[device.index()]); }
  Stream getNewStream(Device device, int) const override {
    static std::atomic<StreamId> last = 0;
    return Stream(Stream::UNSAFE, device, ++last);
  }
  Stream exchangeStream(Stream stream) const override {
    Stream before = getStream(stream.device());
    streams[stream.device_index()] = stream.id();
    return before;
  }
  bool queryStream(const Stream&) const override { return true; }
  void synchronizeStream(const Stream&) const override {}
  void synchronizeDevice(DeviceIndex) const override {}
  void record(void** event, const Stream&, DeviceIndex, EventFlag) const override {
    delete static_cast<Clock::time_point*>(*event);
    *event = new Clock::time_point(Clock::now());
  }
  void destroyEvent(void* event, DeviceIndex) const noexcept override { delete static_cast<Clock::time_point*>(event); }
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  void synchronizeEvent(void*) const override {}
  double elapsedTime(void* start, void* end, DeviceIndex) const override {
    auto span = *static_cast<Clock::time_point*>(end) - *static_cast<Clock::time_point*>(start);
    return std::chrono::duration<double, std::milli>(span).count();
  }
};

CachingDeviceAllocator::DeviceStats stats[COUNT];

struct Block {
  std::vector<char> bytes;
  DeviceIndex index;
};

struct Memory : DeviceAllocator {
  DataPtr allocate(size_t size) override {
    auto* block = new Block{std::vector<char>(size), current};
    stats[current].allocated_bytes[0].increase(size);
    stats[current].reserved_bytes[0].increase(size);
    return {block->bytes.data(), block, release, Device(TYPE, current)};
  }
  static void release(void* context) {
    auto* block = static_cast<Block*>(context);
    stats[block->index].allocated_bytes[0].decrease(block->bytes.size());
    stats[block->index].reserved_bytes[0].decrease(block->bytes.size());
    delete block;
  }
  void copy_data(void* to, const void* from, size_t size) const override { default_copy_data(to, from, size); }
  bool initialized() override { return true; }
  void emptyCache(MempoolId_t) override {}
  void recordStream(const DataPtr&, Stream) override {}
  CachingDeviceAllocator::DeviceStats getDeviceStats(DeviceIndex index) override { return stats[index]; }
  void resetAccumulatedStats(DeviceIndex) override {}
  void resetPeakStats(DeviceIndex index) override { stats[index].allocated_bytes[0].reset_peak(); }
} memory;

struct Hooks : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
};

at::Tensor empty_strided(IntArrayRef size, IntArrayRef stride, std::optional<ScalarType> dtype, std::optional<Layout>,
                         std::optional<Device> device, std::optional<bool>) {
  DeviceGuard guard(device.value_or(Device(TYPE)));
  DispatchKeySet keys(DispatchKey::PrivateUse1);
  return at::detail::empty_strided_generic(size, stride, &memory, keys, dtype_or_default(dtype));
}

at::Tensor empty(IntArrayRef size, std::optional<ScalarType> dtype, std::optional<Layout>, std::optional<Device> device,
                 std::optional<bool>, std::optional<MemoryFormat> format) {
  DeviceGuard guard(device.value_or(Device(TYPE)));
  return at::detail::empty_generic(size, &memory, DispatchKeySet(DispatchKey::PrivateUse1), dtype_or_default(dtype), format);
}

at::Tensor on_host(const at::Tensor& tensor) {
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), tensor.options().device(kCPU));
}

at::Tensor copy_from(const at::Tensor& source, const at::Tensor& target, bool) {
  on_host(target).copy_(on_host(source));
  return target;
}

at::Tensor copy_from_and_resize(const at::Tensor& source, const at::Tensor& target) { return copy_from(source, target, false); }

void fallback(const OperatorHandle& op, torch::jit::Stack* stack) { at::native::cpu_fallback(op, stack); }

[[maybe_unused]] const bool registered = (SetAllocator(TYPE, &memory), at::RegisterPrivateUse1HooksInterface(new Hooks), true);
}  // namespace

C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("empty.memory_format", empty);
  m.impl("empty_strided", empty_strided);
  m.impl("_copy_from", copy_from);
  m.impl("_copy_from_and_resize", copy_from_and_resize);
  m.impl("as_strided", at::native::as_strided_tensorimpl);
  m.impl("view", at::native::view);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, m) { m.fallback(torch::CppFunction::makeFromBoxedFunction<&fallback>()); }
