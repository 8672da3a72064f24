#include <gmock/gmock.h>

#include "base/error.hpp"
#include "cpu/cpu_device.hpp"
#include "cuda/gpus.hpp"
#include "device/device_fixture.hpp"
#include "tensor/scratch.hpp"

namespace cleave {
namespace {

/// Two routes for each row, to one holder.
void dispatch_all(Device& device, const Matrix& x, Tensor out, bool hadamard) {
  const std::vector<int> experts = Grid<int>::of(x.rows, 2, [](int, int col) { return col; }).values;
  const std::array holder_of_expert = {0, 0};
  RouteTable table;
  table.count(experts, 2, holder_of_expert, 1, 1);
  std::vector<int> row_of_route(experts.size());
  Scratch in;
  device.upload(x.values, in.reshape(device, x.rows, x.cols));
  device.dispatch({in, table, std::array{DispatchTarget{out, row_of_route}}, hadamard});
}

constexpr std::array kWireWidths = {4, 20, 64, 200, 376, 4224};

std::vector<std::byte> dispatched_by_cpu(const Matrix& x, DType type, bool hadamard) {
  std::vector<std::byte> bytes(x.rows * row_bytes(type, x.cols));
  dispatch_all(*cpu::make_device(cpu::choose_instruction_set(), 1), x,
               Tensor::contiguous(bytes.data(), type, x.rows, x.cols), hadamard);
  return bytes;
}

TEST_P(DeviceOps, DispatchWritesTheBytesThatACpuDoes) {
  for (const DType type : {DType::float32, DType::bfloat16, DType::float16, DType::int8}) {
    for (const int width : kWireWidths) {
      const Matrix x = random(3, width);
      const Tensor rows =
          upload_bytes(std::vector<std::byte>(x.rows * row_bytes(type, width)), type, x.rows, width);
      dispatch_all(device(), x, rows, /*hadamard=*/false);
      ASSERT_TRUE(bytes_of(rows) == dispatched_by_cpu(x, type, false)) << name_of(type) << ", " << width;
    }
  }
}

// The order of the rotation's sums differs even between instruction sets, and may tip a value by one step.
TEST_P(DeviceOps, DispatchAppliesHadamardAsACpuDoes) {
  for (const int width : kWireWidths) {
    const Matrix x = random(3, width);
    const Tensor rows = upload_bytes(dispatched_by_cpu(x, DType::int8, true), DType::int8, x.rows, width);
    const Matrix expected = download(rows);
    dispatch_all(device(), x, rows, /*hadamard=*/true);
    ASSERT_TRUE(is_within(download(rows), Reference::of(x.rows, width,
                                                        [&](int row, int col) {
                                                          return Bounded{
                                                              expected(row, col),
                                                              largest_magnitude(expected, row) / 126.9};
                                                        })))
        << width;
  }
}

TEST_P(DeviceOps, RunningOutOfMemoryNamesTheFlags) {
  EXPECT_THAT([&] { device().allocate(std::int64_t{1} << 44); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("--kv-cache-memory")));
  const Matrix x = random(2, 9);
  EXPECT_TRUE(same_bits(download(upload(x)), x));
}

/// The sender never waits for its kernel, and the receiver's Device reads the rows where they lie.
void expect_head_and_rows(const transport::Ends& link, Device& sender, Device& receiver) {
  constexpr int kHeadBytes = 64;
  Scratch source;
  for (int trial = 0; trial < 2 * transport::Channel::kSlots; ++trial) {
    const Matrix x =
        Matrix::of(3, 20, [&](int row, int col) { return static_cast<float>(trial + row * col); });
    const auto rows_in = [&](const transport::Channel& end, std::span<std::byte> slot) {
      return Tensor::contiguous(end.device_address(&slot[kHeadBytes]), DType::bfloat16, x.rows, x.cols);
    };
    const std::span<std::byte> outbox = link.near->outbox(trial % transport::Channel::kSlots);
    std::ranges::fill(outbox.first(kHeadBytes), std::byte(trial));
    sender.upload(x.values, source.reshape(sender, x.rows, x.cols));
    sender.copy(source, rows_in(*link.near, outbox));
    link.near->publish_rows(trial % transport::Channel::kSlots, kHeadBytes,
                            kHeadBytes + x.rows * row_bytes(DType::bfloat16, x.cols));

    const transport::Channel::Arrival arrival = transport::await_arrival(link.far);
    EXPECT_EQ(std::ranges::count(arrival.bytes.first(kHeadBytes), std::byte(trial)), kHeadBytes);
    Matrix received(x.rows, x.cols);
    receiver.download(rows_in(*link.far, arrival.bytes), received.values);
    EXPECT_TRUE(same_bits(received, x)) << trial;
  }
}

TEST(GpuLinks, CarryRowsToAndFromACpuThroughPinnedMemory) {
  if (!gpu_obstacle().empty()) GTEST_SKIP() << gpu_obstacle();
  const std::unique_ptr<Device> cpu = cpu::make_device(cpu::choose_instruction_set(), 1);
  const std::unique_ptr<cuda::Gpu> gpu = cuda::open_gpu({});
  const transport::Ends plain = transport::shared_memory_link(512);
  const std::shared_ptr<transport::Channel> pinned = gpu->pin(plain.near);
  expect_head_and_rows({pinned, plain.far}, *gpu, *cpu);
  expect_head_and_rows({plain.far, pinned}, *cpu, *gpu);
}

TEST(GpuLinks, CarryRowsBetweenGpusWithoutTheHostSeeingThem) {
  if (!nvshmem_obstacle().empty()) GTEST_SKIP() << nvshmem_obstacle();
  const std::array gpus = {cuda::open_gpu({}), cuda::open_gpu({})};
  const transport::Ends link = nvshmem_link(gpus[0]->queue(), gpus[1]->queue(), 512);
  expect_head_and_rows(link, *gpus[0], *gpus[1]);
  const std::span<std::byte> on_host = link.far->memory();
  EXPECT_EQ(std::ssize(on_host) - std::ranges::count(on_host, std::byte{}), 64 * transport::Channel::kSlots)
      << "only the heads";
}

}  // namespace
}  // namespace cleave
