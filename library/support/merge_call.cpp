#include "support/merge_call.hpp"

#include <limits>
#include <utility>

#include "kiln/host/find_device.hpp"
#include "kiln/reference/format.hpp"
#include "support/rules.hpp"

namespace kiln::test {

std::string flaw_of(const MergeCase& c) {
  // The rows are those of an attention call.
  AttentionCase attention;
  attention.mode = c.mode;
  attention.batch = c.batch;
  attention.num_heads_kv = c.num_heads;
  attention.head_dim_v = c.head_dim;
  attention.queries = c.queries;
  attention.o = c.o;
  Rules rules{flaw_of(attention)};
  rules.require(bytes_of(c.dtype) > 1, "dtype", "has 16 or 32 bits");
  rules.require(c.num_parts > 0, "num_parts", "must be positive");
  rules.require(c.empty_one_in >= 0, "empty_one_in", "must not be negative");
  check_output(rules, "parts", c.parts.layout);
  return rules.flaw;
}

MergeCall::MergeCall(const MergeCase& c)
    : TensorSet(c.batch, c.seed), case_(checked(c)), queries_(c.queries, c.mode, c.batch) {
  add_parts();
  upload_inputs();
  const Element element = Element::of(c.out_dtype.value_or(c.dtype));
  add(Role::kOutput, "O", queries_.shape(c.num_heads, c.head_dim, element), c.o);
  if (c.lse) add(Role::kOutput, "LSE", queries_.shape(c.num_heads, 1, {4}), {});
}

void MergeCall::add_parts() {
  Shape shape = queries_.shape(case_.num_heads, case_.head_dim, Element::of(case_.dtype));
  shape.counts[0] *= case_.num_parts;
  const Tensor& o = add(Role::kInput, "A part's O", shape, case_.parts.layout);
  const Tensor& lse = add(Role::kInput, "A part's LSE", {shape.counts, 1, {4}}, {});
  Random random = random_for("A part");
  queries_.for_each_row(o.heads(), [&](int, reference::Extent extent, int head, int row) {
    for (int part = 0; part < case_.num_parts; ++part, extent.batch += entries()) {
      const bool empty = case_.empty_one_in > 0 && random.one_in(case_.empty_one_in);
      const float value = draw_value(case_.part_lse, DataType::kFp32, part, random);
      reference::encode(DataType::kFp32, empty ? -std::numeric_limits<float>::infinity() : value,
                        lse.at(extent, head, row));
      for (int channel = 0; !empty && channel < case_.head_dim; ++channel) {
        reference::encode(case_.dtype, draw_value(case_.parts.values, case_.dtype, part, random),
                          o.at(extent, head, row, channel));
      }
    }
  });
}

MergeArgs MergeCall::args(Memory memory) const {
  const auto rows = [&]<class T>(TensorView<T> tensor) {
    if (case_.mode == Mode::kGroup) tensor.batch_stride = Tensor::kUnusedStride;
    return tensor;
  };
  const auto lse_rows = [&](const TensorView<float>& lse) {
    return LseView{lse.data, rows(lse).batch_stride, lse.head_stride};
  };
  const auto part_o = view<const void>("A part's O", memory);
  const auto part_lse = view<float>("A part's LSE", memory);
  return {.dtype = case_.dtype,
          .batch = case_.batch,
          .num_heads = case_.num_heads,
          .head_dim = case_.head_dim,
          .queries = queries_.sequences(memory),
          .num_parts = case_.num_parts,
          .part_o = rows(part_o),
          .part_lse = lse_rows(part_lse),
          .o_part_stride = entries() * part_o.batch_stride,
          .lse_part_stride = entries() * part_lse.batch_stride,
          .o = rows(view<void>("O", memory)),
          .lse = lse_rows(view<float>("LSE", memory)),
          .out_dtype = case_.out_dtype};
}

std::vector<const MergeInstance*> MergeCall::servers() {
  const MergeInstance* instance = host::first_for(current_device(), merge_instances());
  if (instance == nullptr) return {};
  return {instance};
}

reference::Verdict MergeCall::run(const MergeInstance* /*instance*/) {
  const ScopedOptions wave_order({.seed = case_.seed});
  poison_outputs();
  Status status = merge_attention_states(args());
  if (status.ok()) status = runtime::synchronize(nullptr);
  if (!status.ok()) return {.failure = status.message()};

  download_outputs();
  const reference::MergeResult expected = reference::merge_attention_states(args(Memory::kHost));
  const auto arithmetic =
      reference::Arithmetic::of(family_of(current_device().target), Pipeline::kV2);
  reference::Verdict verdict = reference::compare(expected, args(Memory::kHost), arithmetic);
  poison("O", expected.o);
  poison("LSE", expected.lse);
  if (std::string stray = stray_write(); !stray.empty()) verdict.failure = std::move(stray);
  return verdict;
}

}  // namespace kiln::test
