// berth.hpp, but for what needs Thrust.
#include "expect.hpp"

#include <functional>

template class berth::array<float>;
template class berth::array<berth::float16>;
template class berth::array<uint8_t>;

using ints = std::vector<int32_t>;

template <class A, class B>
constexpr bool multiplies = std::is_invocable_v<std::multiplies<>, A, B>;
static_assert(multiplies<berth::array<float>, double> && multiplies<int, berth::array<int32_t>>);
static_assert(!multiplies<berth::array<int32_t>, double> &&
              !multiplies<float, berth::array<int32_t>>);

static void handles_outlive_each_other_in_any_order()
{
    berth::array<int32_t> last;
    {
        berth::device gpu(0, berth::options("overhead=none").set_size("quota", 8 << 20));
        berth::device tenant = gpu.partition("quota=4MiB");
        berth::stream stream(tenant);
        auto first = berth::array<int32_t>::from(tenant, {1, 2, 3}, stream);
        auto copy = first;
        last = std::move(copy);
        EXPECT(last.get() == first.get());
    }
    EXPECT(last.read() == ints{1, 2, 3});
    EXPECT(last.owner().usage().quota == 4 << 20);
    berth::device owner = last.owner();
    last = {};
    EXPECT(owner.usage().in_use == 0);
}

static void failures_carry_their_status(const berth::device &gpu)
{
    EXPECT(status_thrown_by<berth::error>([] { berth::device(999).trim(); }) ==
           BERTH_ERROR_NO_DEVICE);
    EXPECT(status_thrown_by<berth::error>([] { berth::options("quota=0.5").get(); }) ==
           BERTH_ERROR_INVALID_ARGUMENT);
    EXPECT(status_thrown_by<berth::error>([] { berth::array<float>().read(); }) ==
           BERTH_ERROR_INVALID_ARGUMENT);
    EXPECT(status_thrown_by<berth::out_of_memory>(
               [&] { berth::array<float>(gpu, {1 << 30}).fill(0); }) == BERTH_ERROR_QUOTA_EXCEEDED);
    berth::array<int32_t> x(gpu, {2, 2});
    EXPECT(status_thrown_by<berth::error>([&] {
               berth::array<float>(berth::borrow, x.get()).fill(0);
           }) == BERTH_ERROR_INVALID_ARGUMENT);
    EXPECT(status_thrown_by<berth::error>([&] { x.transpose({0}); }) ==
           BERTH_ERROR_INVALID_ARGUMENT);
}

static void arrays_compute(const berth::device &gpu)
{
    auto x = berth::array<int32_t>::from(gpu, {1, 2, 3, 4, 5, 6}).reshape({2, -1});
    EXPECT(x.shape() == berth::shape{2, 3} && x.transpose().strides() == berth::shape{1, 3});
    EXPECT((10 - x * x + 1).slice(1, 0, 3, 2).read() == ints{10, 2, -5, -25});
    EXPECT(x.sum().item() == 21 && x.max(0).read() == ints{4, 5, 6});
    EXPECT((x.cast<double>() / 4).min().item() == 0.25);
    x += x;
    x.slice(0, 1, 2) -= 8;
    EXPECT(x.to(gpu).read() == ints{2, 4, 6, 0, 2, 4});
    EXPECT(berth::array<int32_t>::from_dlpack(gpu, x.to_dlpack(nullptr)).read() == x.read());
    EXPECT(berth::access<const int32_t>(x).data() + 3 ==
           berth::access<int32_t>(x.slice(0, 1, 2)).data());
}

static void events_order_streams_and_a_scope_is_left(const berth::device &gpu)
{
    berth::stream one(gpu);
    berth::stream other(gpu);
    berth::event start(gpu, BERTH_EVENT_TIMING);
    berth::event end(gpu, BERTH_EVENT_TIMING);
    start.record(one);
    start.wait(other);
    end.record(other);
    end.synchronize();
    EXPECT(end.seconds_since(start) >= 0);
    void *context = nullptr;
    {
        berth::scope entered(gpu);
        berth::check(berth_stream_locate(nullptr, nullptr, &context));
    }
    EXPECT(context == berth_device_context(gpu.get()));
    EXPECT(berth_stream_locate(nullptr, nullptr, &context) == BERTH_ERROR_INVALID_ARGUMENT);
}

static void an_allocator_draws_on_the_quota(const berth::device &gpu)
{
    berth::allocator<double> doubles(gpu);
    berth::allocator<char> chars(doubles);
    double *block = doubles.allocate(1024);
    EXPECT(gpu.usage().in_use == 8192 && chars == doubles);
    doubles.deallocate(block, 1024);
    EXPECT(gpu.usage().in_use == 0);
    EXPECT(status_thrown_by<berth::out_of_memory>(
               [&] { block = doubles.allocate(SIZE_MAX / 8 + 2); }) != BERTH_OK);
}

static bool holds(const berth::device &gpu, const std::string &tag, int bytes)
{
    std::string holder = R"({"tag":")" + tag + R"(","bytes":)" + std::to_string(bytes) + ",";
    return gpu.snapshot().find(holder) != std::string::npos;
}

static void tags_show_in_a_snapshot(const berth::device &gpu)
{
    berth::array<float> outer;
    berth::array<float> inner;
    {
        berth::tag_scope model(gpu, "model");
        EXPECT(status_thrown_by<berth::out_of_memory>([&] {
                   berth::tag_scope layer(gpu, "layer");
                   inner = berth::array<float>(gpu, {128});
                   inner = berth::array<float>(gpu, {1 << 30});
               }) == BERTH_ERROR_QUOTA_EXCEEDED);
        EXPECT(status_thrown_by<berth::error>([&] { berth::tag_scope empty(gpu, ""); }) ==
               BERTH_ERROR_INVALID_ARGUMENT);
        outer = berth::array<float>(gpu, {256});
    }
    berth::allocator<char> chars(gpu);
    char *block = chars.allocate(256);
    EXPECT(holds(gpu, "model", 1024) && holds(gpu, "layer", 512));
    gpu.tag(block, "scratch");
    inner.slice(0, 1, 2).tag("model");
    outer.tag(nullptr);
    EXPECT(holds(gpu, "scratch", 256) && holds(gpu, "model", 512) && !holds(gpu, "layer", 512));
    chars.deallocate(block, 256);
}

int main()
try {
    handles_outlive_each_other_in_any_order();
    berth::device gpu(0, "quota=1GiB");
    an_allocator_draws_on_the_quota(gpu);
    failures_carry_their_status(gpu);
    arrays_compute(gpu);
    events_order_streams_and_a_scope_is_left(gpu);
    tags_show_in_a_snapshot(gpu);
    std::puts("all is right");
} catch (const std::exception &error) {
    expect(false, error.what(), 0);
}
